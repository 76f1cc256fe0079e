// Regions of a scene, in voxels.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "voxact/model.h"

namespace voxact::detail {

/// x, y, z and time.
inline constexpr int kMostAxes = 4;

using Position = std::array<double, kMostAxes>;

inline double floor_to(double value, double unit) { return std::floor(value / unit) * unit; }
inline double ceil_to(double value, double unit) { return std::ceil(value / unit) * unit; }

/// Spreads any run of numbers evenly over 64 bits, for samples that are the same in every run.
inline std::uint64_t scattered(std::uint64_t number) { return number * 0x9e3779b97f4a7c15U; }

/// From `low` up to `high`, which it does not include. Both are whole numbers.
struct Box {
  int axes = 0;
  Position low = {};
  Position high = {};

  static Box nowhere(int axes) {
    Box box{axes};
    box.low.fill(HUGE_VAL);
    box.high.fill(-HUGE_VAL);
    return box;
  }

  [[nodiscard]] bool is_empty() const { return low[0] > high[0]; }

  [[nodiscard]] bool holds(const double* position) const {
    bool inside = true;
    for (int axis = 0; axis < axes; ++axis)
      inside &= position[axis] >= low[axis] && position[axis] < high[axis];
    return inside;
  }

  void include(const double* position) {
    for (int axis = 0; axis < axes; ++axis) {
      if (position[axis] < low[axis]) low[axis] = std::floor(position[axis]);
      if (position[axis] >= high[axis]) high[axis] = std::floor(position[axis]) + 1;
    }
  }

  /// Grown until its sides do not cut a cell of any of the model's levels.
  [[nodiscard]] Box aligned(const Reach& reach) const {
    Box box = *this;
    for (int axis = 0; axis < axes; ++axis) {
      const auto unit = static_cast<double>(reach.axes[axis].alignment);
      box.low[axis] = floor_to(low[axis], unit);
      box.high[axis] = ceil_to(high[axis], unit);
    }
    return box;
  }

  /// Of an aligned box: all that the scores of its points depend on.
  [[nodiscard]] Box with_halo(const Reach& reach) const {
    Box box = *this;
    for (int axis = 0; axis < axes; ++axis) {
      box.low[axis] -= static_cast<double>(reach.axes[axis].below);
      box.high[axis] += static_cast<double>(reach.axes[axis].above);
    }
    return box;
  }

  friend bool operator==(const Box&, const Box&) = default;
};

}  // namespace voxact::detail
