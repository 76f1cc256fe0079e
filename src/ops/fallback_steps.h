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
      const Row* const inputs = map.entries_of(group, offset);
      for (int lane = 0; lane < kGroupRows; ++lane) bits |= Word64{inputs[lane] != kNoRow} << lane;
    }
    present[group * map.volume + offset] = bits;
  }
};

/// The pairs of a run of positions, numbered by offset and then by position.
struct PairChunk {
  const Word64* present;  ///< [group][offset]
  const Row* first_pair;  ///< [group][offset]
  int volume;
  Row first_position;
  Row pairs;
  Row* starts;    ///< CSR over the run's positions,
  Row* members;   ///< whose columns are pair numbers.
  Row* input_of;  ///< [pair]

  /// The number of the pair of `position` at `offset`, or kNoRow.
  [[nodiscard]] VOXACT_HD Row pair_at(Row position, int offset) const {
    const std::int64_t cell = std::int64_t{position / kGroupRows} * volume + offset;
    const Word64 own = Word64{1} << position % kGroupRows;
    if ((present[cell] & own) == 0) return kNoRow;
    return first_pair[cell] + count_bits(present[cell] & (own - 1));
  }
};

/// Leaves each position's count where an inclusive scan turns it into the next one's start.
struct CountPairs {
  PairChunk chunk;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    Row count = 0;
    for (int offset = 0; offset < chunk.volume; ++offset) {
      count +=
          chunk.pair_at(chunk.first_position + static_cast<Row>(item), offset) != kNoRow ? 1 : 0;
    }
    chunk.starts[item + 1] = count;
    if (item == 0) chunk.starts[0] = 0;
  }
};

struct ListPairs {
  VerifiedLayout map;
  PairChunk chunk;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Row position = chunk.first_position + static_cast<Row>(item);
    Row place = chunk.starts[item];
    for (int offset = 0; offset < chunk.volume; ++offset) {
      const Row pair = chunk.pair_at(position, offset);
      if (pair < 0 || pair >= chunk.pairs || place < 0 || place >= chunk.pairs) continue;
      chunk.members[place++] = pair;
      chunk.input_of[pair] = map.input_at(position, offset);
    }
  }
};

/// Reads the lists back against the verified map. Items are positions, then pairs.
struct CheckPairList {
  VerifiedLayout map;
  PairChunk chunk;
  Row positions;
  std::int64_t input_rows;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (!(item < positions ? row_is_right(static_cast<Row>(item)) : in_range(item - positions))) {
      broken->report(item);
    }
  }

 private:
  [[nodiscard]] VOXACT_HD bool in_range(std::int64_t pair) const {
    return chunk.input_of[pair] >= 0 && chunk.input_of[pair] < input_rows;
  }

  [[nodiscard]] VOXACT_HD bool row_is_right(Row item) const {
    Row place = chunk.starts[item];
    const Row end = chunk.starts[item + 1];
    if (place < 0 || end > chunk.pairs || (item + 1 == positions && end != chunk.pairs))
      return false;
    for (int offset = 0; offset < chunk.volume; ++offset) {
      const Row input = map.input_at(chunk.first_position + item, offset);
      if (input == kNoRow) continue;
      const Row pair = place < end ? chunk.members[place++] : kNoRow;
      if (pair < 0 || pair >= chunk.pairs || chunk.input_of[pair] != input) return false;
    }
    return place == end;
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
    return problem.epilogue.finish(sums.load<T>(problem.map.position_of[row], column), row, column);
  }
};

/// How far rounding can move a result: a share of the sum of its terms' magnitudes, a share of
/// itself, and the smallest step of the output's dtype.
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
    auto size = magnitudes.load<double>(problem.map.position_of[row], column);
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
