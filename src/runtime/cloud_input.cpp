#include "runtime/cloud_input.h"

#include <algorithm>
#include <cmath>

#include "io/file.h"

namespace voxact::detail {
namespace {

constexpr std::int64_t kConstant = -1;

std::vector<std::int64_t> columns_of(const PointCloud& cloud,
                                     const std::vector<std::string>& names) {
  std::vector<std::int64_t> columns;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(cloud.fields, name);
    if (found == cloud.fields.end() && name != "1") {
      refuse("the model needs the field \"", name, "\", but the cloud has ",
             tuple_text(cloud.fields), "; name its columns with --fields");
    }
    columns.push_back(name == "1" ? kConstant : found - cloud.fields.begin());
  }
  return columns;
}

/// Map coordinates in small voxels can leave int32. They move by a whole number of large cells, so
/// that the cells of each stride that is a power of two stay as they are.
void shift(std::vector<double>& coordinates, int axis, const CloudRecipe& recipe) {
  constexpr double kFar = 0x1p30;
  constexpr double kLargeCell = 0x1p20;
  const std::size_t width = 1 + recipe.dimension;
  double least = INFINITY;
  for (std::size_t at = 1 + axis; at < coordinates.size(); at += width)
    least = std::min(least, coordinates[at]);
  if (!recipe.from_zero && std::abs(least) < kFar) return;
  const double step = recipe.from_zero ? 1 : kLargeCell;
  const double origin = std::floor(least / step) * step;
  for (std::size_t at = 1 + axis; at < coordinates.size(); at += width) coordinates[at] -= origin;
}

}  // namespace

CloudInput prepare(const PointCloud& cloud, const CloudRecipe& recipe) {
  if (cloud.fields.size() < 3 || cloud.values.size() % cloud.fields.size() != 0) {
    refuse("a cloud needs x, y and z, and a value for each of its points and fields");
  }
  if (recipe.dimension > 3)
    refuse("the model has ", recipe.dimension, " spatial axes, but a cloud has 3");
  if (!(recipe.voxel_size > 0) || !std::isfinite(recipe.voxel_size))
    refuse("the voxel size must be positive, not ", recipe.voxel_size);
  const std::vector<std::int64_t> columns = columns_of(cloud, recipe.fields);
  CloudInput input;
  for (std::int64_t point = 0; point < cloud.points(); ++point) {
    const double* const row = &cloud.values[point * cloud.fields.size()];
    const auto value = [&](std::int64_t column) { return column == kConstant ? 1 : row[column]; };
    const auto finite = [](double x) { return std::isfinite(x); };
    if (!std::all_of(row, row + 3, finite) || !std::ranges::all_of(columns, finite, value))
      continue;
    input.points.push_back(point);
    input.coordinates.push_back(0);
    for (int axis = 0; axis < recipe.dimension; ++axis)
      input.coordinates.push_back(row[axis] / recipe.voxel_size);
    for (const std::int64_t column : columns) input.features.push_back(value(column));
  }
  for (int axis = 0; axis < recipe.dimension; ++axis) shift(input.coordinates, axis, recipe);
  return input;
}

}  // namespace voxact::detail
