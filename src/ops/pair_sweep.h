// The order in which GPU blocks take the pairs of a weight gradient.
#pragma once

#include <cstdint>

#include "ops/outer_problem.h"

namespace voxact::detail {

/// As many pairs as a part of a chunk has, spread over all of its offset. Blocks that start
/// together then pass through the cloud together, and one offset finds in L2 the rows that another
/// has read.
///
/// The offset's pairs are dealt out in rounds. Each of its whole chunks takes a run, and its two
/// ragged ends share the rest of the round and what is left after the last one.
class PairSweep {
 public:
  static constexpr int kRun = ChunkRule::kRun;
  /// With shorter chunks than this, the whole cloud stays in L2 and a part keeps its own pairs.
  static constexpr int kShortestSpread = 16 * kRun;

  VOXACT_HD PairSweep(const PairChunks& chunks, Row offset, Row begin, Row end)
      : count_(end - begin), rest_(begin) {
    const Row length = chunks.length;
    if (length < kShortestSpread) return;
    const Row first = chunks.offsets.begin(offset);
    const Row last = chunks.offsets.end(offset);
    const Row first_whole = ceil_div(first, length);
    const Row whole = last / length > first_whole ? last / length - first_whole : 0;
    const Row ragged = last - first - whole * length;
    const Row rounds = length / kRun;
    const Row shared = ragged / rounds;
    const Row run = count_ == length ? kRun : shared;
    in_rounds_ = run * rounds;
    between_runs_ = whole * kRun + shared - run;
    first_ = first + (count_ == length ? begin / length - first_whole : whole) * kRun;
    rest_ = first + whole * length;
    // A block reaches the head of an offset last, so the head takes the far side of the cloud.
    if (count_ < length && end < last) skipped_ = ragged - count_;
    // Rounded up to 32 bits, the inverse divides any 31-bit number exactly.
    while (1 << shift_ < run) ++shift_;
    if (run > 0)
      inverse_ = static_cast<std::uint32_t>(ceil_div(std::uint64_t{1} << (31 + shift_), run));
  }

  [[nodiscard]] VOXACT_HD Row count() const { return count_; }

  /// The place in the list of pair `at`, which is below the count.
  VOXACT_HD Row operator[](Row at) const {
    const Row own = at + skipped_;
    const auto round = static_cast<Row>(std::uint64_t{static_cast<std::uint32_t>(own)} * inverse_ >>
                                        (31 + shift_));
    return own + (own < in_rounds_ ? first_ + round * between_runs_ : rest_);
  }

 private:
  Row count_;
  Row rest_;  ///< What to add to the number of a pair that is past the rounds.
  Row skipped_ = 0;
  Row first_ = 0;
  Row in_rounds_ = 0;
  Row between_runs_ = 0;
  /// A multiplication and a shift divide by the run, since a kernel's copies wait for this.
  std::uint32_t inverse_ = 0;
  int shift_ = 0;
};

}  // namespace voxact::detail
