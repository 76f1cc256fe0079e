// Cuts a region into tiles of about equal counts, so that they are small where it is dense.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cloud_input.h"

namespace voxact::detail {

/// A sample of a region's points and of those around it.
struct Census {
  double step = 1;  ///< How many points each of `positions` stands for.
  std::vector<Position> positions = {};

  /// Adds the records that fall in the sample.
  void take(std::span<const double> records, RecordLayout layout);
  /// About how many points `box` holds.
  [[nodiscard]] double count(const Box& box) const;
};

/// A plane across one axis. Each side is a later cut's index, or the complement of a tile's.
struct Cut {
  int axis;
  double at;
  int below = 0;
  int above = 0;
};

struct Tile {
  Box core;
  /// Whether most of what it reads is halo, so that cutting it again would gain little.
  bool mostly_halo;
};

struct Partition {
  std::vector<Cut> cuts;  ///< Empty if there is one tile.
  std::vector<Tile> tiles;
};

struct PartitionLimits {
  double points;  ///< For a tile, with its halo.
  std::int64_t tiles;
  /// Whether the first cut is made even if the census advises against it.
  bool must_cut;
};

/// `core` is aligned, and so is each tile's.
Partition partition(const Box& core, const Census& census, const Reach& reach,
                    PartitionLimits limits);

/// Calls `visit(tile)` for each tile that holds `position`, in its core or its halo, if the whole
/// region does.
template <class Visit>
void for_each_tile(std::span<const Cut> cuts, const Reach& reach, const double* position,
                   const Visit& visit, int from = 0) {
  if (cuts.empty()) return visit(0);
  while (from >= 0) {
    const Cut& cut = cuts[from];
    const AxisReach& halo = reach.axes[cut.axis];
    const bool below = position[cut.axis] < cut.at + static_cast<double>(halo.above);
    const bool above = position[cut.axis] >= cut.at - static_cast<double>(halo.below);
    if (below && above) for_each_tile(cuts, reach, position, visit, cut.below);
    from = above ? cut.above : cut.below;
  }
  visit(~from);
}

}  // namespace voxact::detail
