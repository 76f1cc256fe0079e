// The pairs of the convolutions that a graph counts, for SparseConvNet's operation counter.
#pragma once

#include <cstdint>
#include <map>

#include "core/backend.h"
#include "maps/verify_steps.h"

namespace voxact::detail {

class Run;

class PairCounts {
 public:
  /// Queues the counting, on a branch of its own.
  explicit PairCounts(Run& run);

  /// Waits for the counting, which `capture` holds unless it is null. By node; one whose map joins
  /// each row to itself is left out.
  [[nodiscard]] std::map<int, std::int64_t> fetch(Capture* capture, Backend& backend) const;

 private:
  Buffer<TallyPairs::Tally> tallies_;
  std::map<int, int> tally_of_;  ///< By node.
};

}  // namespace voxact::detail
