// From a file's points to what the engine takes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "voxact/model.h"

namespace voxact::detail {

/// The points whose place and features are finite, and that the file does not withhold.
struct CloudInput {
  std::vector<std::int64_t> points;  ///< Their places in the file.
  std::vector<double> coordinates;   ///< [points, 1 + dimension], in voxels, all in sample 0.
  std::vector<double> features;      ///< [points, fields].
};

struct CloudAxis {
  /// A cloud that does not fit moves by a multiple of this many voxels.
  std::int64_t period = 1 << 20;
  /// A spatial size: the voxels must lie from 0 up to it. Absent: they must suit int32.
  std::optional<int> size = std::nullopt;
};

struct CloudRecipe {
  double voxel_size;
  /// Names of the cloud's fields; "1" is a constant.
  std::vector<std::string> fields = {};
  std::map<std::string, double> scales = {};
  std::map<std::string, FieldRange> ranges = {};
  bool distinct_points = false;
  std::vector<CloudAxis> axes = std::vector<CloudAxis>(3);
};

VOXACT_API CloudInput prepare(const PointCloud& cloud, const CloudRecipe& recipe);

}  // namespace voxact::detail
