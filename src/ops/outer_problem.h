// A weight gradient as the paths see it: for each offset, the sum over its pairs of the outer
// product of a row of features and a row of gradients.
//
// The list of all pairs is cut into chunks of equal length, whatever the offsets. The part of an
// offset that lies in a chunk is summed into slot `chunk + offset`, which no other part has, and an
// offset's slots are then added in order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/element.h"
#include "maps/pair_list_steps.h"
#include "ops/chunk_rule.h"

namespace voxact::detail {

struct PairChunks {
  Segments offsets;
  /// For a PairSweep, a multiple of its runs. It is 0 where only the device has counted the pairs,
  /// and then follows from `rule`.
  Row length;
  ChunkRule rule = {};

  /// With their true length and number of pairs. Device code reads only what this gives.
  [[nodiscard]] VOXACT_HD PairChunks settled() const {
    PairChunks own = *this;
    if (length > 0) return own;
    own.offsets.places = offsets.starts[offsets.count];
    own.length = rule.length_for(own.offsets.places);
    return own;
  }

  /// Until they are settled, a bound.
  [[nodiscard]] Row count() const {
    if (length > 0) return ceil_div(offsets.places, length);
    return std::min(rule.most, ceil_div(offsets.places, rule.shortest));
  }
  [[nodiscard]] std::int64_t slots() const { return count() + offsets.count; }

  /// Calls `visit(slot, first pair, end)` for each part of `chunk`.
  template <class Visit>
  VOXACT_HD void for_each_part(Row chunk, const Visit& visit) const {
    Row begin = chunk * length;
    const Row last = offsets.places - begin < length ? offsets.places : begin + length;
    for (Row offset = offsets.containing(begin); begin < last; ++offset) {
      const Row end = offsets.end(offset) < last ? offsets.end(offset) : last;
      if (begin < end) visit(chunk + offset, begin, end);
      begin = end;
    }
  }
};

struct OuterProblem {
  const Pair* pairs;
  PairChunks chunks;
  ConstMatrix features;
  ConstMatrix gradients;
  std::int64_t input_rows;
  std::int64_t output_rows;
  int in_channels;
  int out_channels;
  bool allow_tf32;
};

/// [slot][in channel][out channel], in the accumulator's dtype. A path pads both to suit itself.
struct Partials {
  OwnedMatrix sums;
  std::int64_t slot_rows;
};

/// Adds each offset's slots. Of several groups it keeps only each one's own block. One item per
/// `width` elements of an offset of `out`; one plane per offset.
struct SumPartials {
  static constexpr int kWide = 4;

  PairChunks chunks;
  ConstMatrix partials;
  std::int64_t slot_rows;
  int group_in;
  int group_out;
  int out_channels;
  Matrix out;  ///< Of offset 0.
  std::int64_t out_offset_stride;
  int width;  ///< 1; or kWide, for float32 sums that lie in aligned runs of that many.

  VOXACT_HD void operator()(std::int64_t item, int offset) const {
    if (width == kWide) return sum<float, kWide>(item * kWide, offset);
    partials.dtype == DType::kFloat64 ? sum<double, 1>(item, offset) : sum<float, 1>(item, offset);
  }

 private:
  template <class T, int kWidth>
  struct alignas(sizeof(T) * kWidth) Run {
    std::array<T, kWidth> numbers;
  };

  template <class T, int kWidth>
  struct Parts {
    const T* first;
    std::int64_t stride;
    int left;
    std::int64_t at = 0;

    /// With the loads in flight together.
    template <int kBatch>
    VOXACT_HD void add_to(std::array<T, kWidth>& totals) {
      std::array<Run<T, kWidth>, kBatch> loaded = {};
      VOXACT_UNROLL
      for (int i = 0; i < kBatch; ++i, at += stride) {
        if (i < left) loaded[i] = *reinterpret_cast<const Run<T, kWidth>*>(first + at);
      }
      VOXACT_UNROLL
      for (const Run<T, kWidth>& run : loaded) {
        VOXACT_UNROLL
        for (int lane = 0; lane < kWidth; ++lane) totals[lane] += run.numbers[lane];
      }
      left -= kBatch;
    }
  };

  template <class T, int kWidth>
  VOXACT_HD void sum(std::int64_t element, int offset) const {
    // 32-bit division is several times as fast on a GPU.
    const std::int64_t in =
        element <= INT32_MAX ? static_cast<int>(element) / out_channels : element / out_channels;
    const auto column = static_cast<int>(element - in * out_channels);
    const std::int64_t row = group_out == out_channels ? in : column / group_out * group_in + in;
    const Row begin = chunks.offsets.begin(offset);
    const Row end = chunks.offsets.end(offset);
    std::array<T, kWidth> totals = {};
    if (begin < end) {
      const Row length = chunks.settled().length;
      const Row first = begin / length;
      Parts<T, kWidth> parts{&partials.at<T>((first + offset) * slot_rows + row, column),
                             slot_rows * partials.row_stride, (end - 1) / length + 1 - first};
      while (parts.left > 4) parts.template add_to<kWidth == 1 ? 16 : 8>(totals);
      if (parts.left > 0) parts.template add_to<4>(totals);
    }
    Matrix own = out;
    own.data = static_cast<char*>(own.data) + offset * out_offset_stride * size_of(own.dtype);
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) own.store(in, column + lane, totals[lane]);
  }
};

}  // namespace voxact::detail
