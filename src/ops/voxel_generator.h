// The parts of the voxel generator that a capture can hold. None of them waits.
#pragma once

#include <vector>

#include "maps/cloud.h"
#include "ops/voxel_generator_steps.h"

namespace voxact::detail {

/// As VoxelGeneration describes it.
struct VoxelGrid {
  std::vector<float> low;
  std::vector<float> voxel_size;
  std::vector<int> cells;
};

/// The cells that hold a point. `fetch_rejected` gives the first of `rows` that is not in sample 0.
Cloud::Sites sites_in_grid(const ConstTensorView& points, const PaddedRows& rows,
                           const VoxelGrid& grid, Backend& backend, Row most_rows = kAnyRows);

/// The first `limit` rows.
Cloud::Sites earliest_sites(const SiteSet& sites, Row limit, Backend& backend, Row most_rows);

}  // namespace voxact::detail
