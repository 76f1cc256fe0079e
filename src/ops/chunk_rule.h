#pragma once

#include "core/portable.h"

namespace voxact::detail {

/// How a weight gradient's pairs are cut into equal chunks, on the host or on the device.
struct ChunkRule {
  static constexpr int kRun = 64;  ///< A chunk is a whole number of these.

  Row most = 1;
  Row shortest = 1;

  [[nodiscard]] VOXACT_HD Row length_for(Row pairs) const {
    const Row even = ceil_div(pairs, most);
    return round_up(even > shortest ? even : shortest, +kRun);
  }
};

}  // namespace voxact::detail
