// The steps of the fallback path: pair lists and CSR from the map, the gather, the epilogue, and
// the comparison of a fused result with the fallback's.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/first_broken.h"
#include "ops/conv_problem.h"

namespace voxact::detail {

/// For each group and offset, a bit for each position that has a pair there.
struct FindPresent {
  VerifiedLayout map;
  Word64* present;

  VOXACT_HD void operator()(std::int64_t group, int offset) const {
    static_assert(kGroupRows == 64);
    Word64 bits = 0;
    if (map.uses(group, offset)) {
      for (int lane = 0; lane < kGroupRows; ++lane)
        bits |= Word64{map.entry(group * kGroupRows + lane, offset) != kNoRow} << lane;
    }
    present[group * map.volume + offset] = bits;
  }
};

/// The pairs of a run of positions, numbered by offset and then by position. Each offset has a CSR
/// matrix that takes its pairs to their positions, with at most one entry in a row.
struct PairChunk {
  const Word64* present;     ///< [group][offset]
  const Row* first_rank;     ///< [group][offset]: the offset's pairs in the chunk's earlier groups.
  const Row* offset_starts;  ///< [offset + 1]
  Row first_position;
  Row positions;
  Row* starts;    ///< [offset][pitch]
  Row* members;   ///< 0, 1, 2, ..., which all offsets share,
  Matrix ones;    ///< as they do these values.
  Row* input_of;  ///< [pair]

  /// Keeps each offset's starts aligned.
  [[nodiscard]] VOXACT_HD std::int64_t pitch() const { return positions + kGroupRows; }
  [[nodiscard]] VOXACT_HD Row* starts_of(int offset) const { return starts + offset * pitch(); }
  [[nodiscard]] VOXACT_HD Row pairs_of(int offset) const {
    return offset_starts[offset + 1] - offset_starts[offset];
  }
};

/// One item per position, and a plane per offset.
struct ListPairs {
  VerifiedLayout map;
  PairChunk chunk;

  VOXACT_HD void operator()(std::int64_t item, int offset) const {
    const Row position = chunk.first_position + static_cast<Row>(item);
    const std::int64_t cell = std::int64_t{position / kGroupRows} * map.volume + offset;
    const Word64 own = Word64{1} << position % kGroupRows;
    const Row rank = chunk.first_rank[cell] + count_bits(chunk.present[cell] & (own - 1));
    const bool paired = (chunk.present[cell] & own) != 0;
    Row* const starts = chunk.starts_of(offset);
    if (item == 0) starts[0] = 0;
    starts[item + 1] = rank + (paired ? 1 : 0);
    if (paired && rank >= 0 && rank < chunk.pairs_of(offset))
      chunk.input_of[chunk.offset_starts[offset] + rank] = map.input_at(position, offset);
    if (offset > 0) return;
    chunk.members[item] = static_cast<Row>(item);
    chunk.ones.store(item, 0, 1.0F);
  }
};

/// Reads the lists back against the verified map. Its items and planes are those of ListPairs.
struct CheckPairList {
  VerifiedLayout map;
  PairChunk chunk;
  std::int64_t input_rows;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int offset) const {
    if (!is_right(static_cast<Row>(item), offset)) broken->report(item);
  }

 private:
  [[nodiscard]] VOXACT_HD bool is_right(Row item, int offset) const {
    const Row begin = chunk.starts_of(offset)[item];
    const Row end = chunk.starts_of(offset)[item + 1];
    const Row pairs = chunk.pairs_of(offset);
    if (begin < 0 || end > pairs || (item == 0 && begin != 0) ||
        (item + 1 == chunk.positions && end != pairs) || chunk.members[item] != item)
      return false;
    const Row input = map.input_at(chunk.first_position + item, offset);
    if (input == kNoRow) return end == begin;
    return end > begin && end - begin == 1 && input >= 0 && input < input_rows &&
           chunk.input_of[chunk.offset_starts[offset] + begin] == input;
  }
};

/// One item per element of `out`.
struct GatherRows {
  const Row* input_of;
  ConstMatrix features;
  Matrix out;
  int channels;
  bool magnitudes;
  int index_stride = 1;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const std::int64_t pair = item / channels;
    const Row input = input_of[pair * index_stride];
    const std::int64_t channel = item - pair * channels;
    if (out.dtype == DType::kFloat64) {
      const auto value = features.load<double>(input, channel);
      out.store(pair, channel, magnitudes ? std::fabs(value) : value);
    } else {
      const auto value = features.load<float>(input, channel);
      out.store(pair, channel, magnitudes ? std::fabs(value) : value);
    }
  }
};

/// The epilogue, from sums that are held by position. One item per element of the output.
struct FinishSums {
  ConvProblem problem;
  ConstMatrix sums;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const std::int64_t row = item / problem.out_channels;
    const auto column = static_cast<int>(item - row * problem.out_channels);
    if (sums.dtype == DType::kFloat64) {
      problem.out.store(row, column, result<double>(row, column));
    } else {
      problem.out.store(row, column, result<float>(row, column));
    }
  }

  template <class T>
  [[nodiscard]] VOXACT_HD T result(std::int64_t row, int column) const {
    return problem.epilogue.finish(sums.load<T>(problem.map.position(row), column), row, column);
  }
};

/// How far rounding can move a result: a share of the sum of its terms' magnitudes, a share of
/// itself, and the smallest spacing of the output's dtype.
struct Tolerance {
  double of_terms;
  double of_result;
  double absolute;
  double largest_finite;
};

/// Reports each output element that rounding cannot explain. One item per element.
struct CompareSums {
  FinishSums expected;
  ConstMatrix magnitudes;
  Tolerance tolerance;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const ConvProblem& problem = expected.problem;
    const EpilogueTerms& terms = problem.epilogue;
    const std::int64_t row = item / problem.out_channels;
    const auto column = static_cast<int>(item - row * problem.out_channels);
    const auto wanted = expected.result<double>(row, column);
    const auto found = problem.out.load<double>(row, column);

    const Affine<double> affine = terms.affine<double>(column);
    auto size = magnitudes.load<double>(problem.map.position(row), column);
    if (terms.mean.data != nullptr) size += std::fabs(terms.mean.load<double>(column));
    size = size * std::fabs(affine.scale) + std::fabs(affine.bias);
    if (terms.residual.data != nullptr) size += std::fabs(terms.residual.load<double>(row, column));
    size *= std::fmax(1.0, std::fabs(terms.negative_slope));
    const double allowed =
        tolerance.of_terms * size + tolerance.of_result * std::fabs(wanted) + tolerance.absolute;
    // Where the terms overflow, the order of the sum decides between infinity and NaN.
    if (!std::isfinite(allowed) || std::fabs(found - wanted) <= allowed) return;
    const bool overflowed = std::isinf(found) && found * wanted > 0 &&
                            std::fabs(wanted) + allowed > tolerance.largest_finite;
    if (!overflowed) broken->report(item);
  }
};

}  // namespace voxact::detail
