#pragma once

#include <cstdint>
#include <vector>

#include "voxact/context.h"
#include "voxact/tensor.h"

namespace voxact {

/// Puts points into the voxels of a bounded grid, as detectors take them. Voxels, and the points in
/// each, come in order of first appearance, and the limits keep the earliest.
struct VoxelGeneration {
  /// Floating [points, channels]. The first D channels are the position.
  ConstTensorView points;
  /// For each of the D axes: a point's cell is floor((position - low) / voxel_size), in float32.
  std::vector<float> low;
  std::vector<float> voxel_size;
  /// The cells on each axis. A point outside them, or one that is not finite, has no voxel.
  std::vector<int> grid;
  /// Pads a voxel with the mean of the points that it keeps, and not with zeros.
  bool pads_with_mean = false;

  /// [most voxels, most points, channels], in the dtype of the points. Its shape sets the limits.
  TensorView voxels;
  /// int32 or int64, as the next two are: each voxel's cell, [most voxels, D].
  TensorView cells;
  /// How many points each voxel keeps: [most voxels].
  TensorView counts;
  /// Each point's voxel or -1: [points]. A point that a full voxel has no room for still names it.
  TensorView voxel_of_point;
};

/// Returns the number of voxels. Rows past it are left as they are. Waits.
VOXACT_API std::int64_t generate_voxels(const VoxelGeneration& call, const Context& context);

}  // namespace voxact
