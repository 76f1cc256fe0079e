// Where a scene lies on the model's grid. All its tiles share one placement, since a position's
// rounding, and with it an interpolation's weights, would change with the origin.
#pragma once

#include <span>
#include <vector>

#include "runtime/cloud_input.h"

namespace voxact::detail {

struct Placement {
  /// It is taken from each position, and is a whole number of cells on every level.
  Position origin = {};
  /// The axes on which the scene passes the model's spatial size.
  std::vector<int> wide_axes = {};
  /// The scene's voxels, once they are moved.
  Box extent = {};

  [[nodiscard]] bool moves() const { return origin != Position{}; }
  void move(std::span<double> records, RecordLayout layout) const;
};

/// A scene that fits stays where it is. Refuses one that no move and no larger size can serve.
Placement place(const Box& extent, const Reach& reach);

}  // namespace voxact::detail
