// The offsets of a box-shaped kernel, axis by axis, so that no size is too large to describe.
#pragma once

#include <cstdint>

#include "maps/sites.h"

namespace voxact::detail {

/// For a positive divisor.
VOXACT_HD std::int64_t floor_mod(std::int64_t value, std::int64_t divisor) {
  const std::int64_t rest = value % divisor;
  return rest < 0 ? rest + divisor : rest;
}
VOXACT_HD std::int64_t floor_div(std::int64_t value, std::int64_t divisor) {
  return (value - floor_mod(value, divisor)) / divisor;
}

/// On each lane, an input lies at `first + index * pitch` from an output, for an index below
/// `size`. The batch lane and the padding have a size and a pitch of 1.
struct Lattice {
  Site first;
  Site pitch;  ///< Negative in a transposed kernel.
  Site size;
  bool last_axis_fastest;

  [[nodiscard]] VOXACT_HD std::int64_t delta(int lane, std::int64_t index) const {
    return first[lane] + index * pitch[lane];
  }

  [[nodiscard]] VOXACT_HD bool joins(const Site& input, const Site& output) const {
    bool joined = true;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::int64_t distance = std::int64_t{input[lane]} - output[lane] - first[lane];
      const std::int64_t index = pitch[lane] == 1 ? distance : distance / pitch[lane];
      joined &= index >= 0 && index < size[lane] && index * pitch[lane] == distance;
    }
    return joined;
  }

  /// What an index on each lane counts for, where `counts` of them are numbered in the kernel's
  /// order. Their product fits int32.
  [[nodiscard]] Site place_values(const Site& counts) const {
    Site values;
    int value = 1;
    for (int turn = 0; turn < kLanes; ++turn) {
      const int lane = last_axis_fastest ? kLanes - 1 - turn : turn;
      values[lane] = value;
      value *= counts[lane];
    }
    return values;
  }
};

/// The product of the lanes, or some number above INT32_MAX.
inline std::int64_t capped_product(const Site& counts) {
  std::int64_t product = 1;
  for (int lane = 0; lane < kLanes && product <= INT32_MAX; ++lane) product *= counts[lane];
  return product;
}

}  // namespace voxact::detail
