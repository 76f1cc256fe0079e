// From a file's points to what the engine takes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "voxact/cloud_file.h"

namespace voxact::detail {

/// The points whose place and features are finite.
struct CloudInput {
  std::vector<std::int64_t> points;  ///< Their places in the file.
  std::vector<double> coordinates;   ///< [points, 1 + dimension], in voxels, all in sample 0.
  std::vector<double> features;      ///< [points, fields].
};

struct CloudRecipe {
  double voxel_size;
  /// Names of the cloud's fields; "1" is a constant.
  std::vector<std::string> fields = {};
  int dimension = 3;
  /// Moves the least voxel to 0, for a model that has a spatial size.
  bool from_zero = false;
};

VOXACT_API CloudInput prepare(const PointCloud& cloud, const CloudRecipe& recipe);

}  // namespace voxact::detail
