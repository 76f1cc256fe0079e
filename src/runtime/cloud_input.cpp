#include "runtime/cloud_input.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "io/lines.h"
#include "runtime/field_scales.h"

namespace voxact::detail {
namespace {

/// Absent for the constant.
using Column = std::optional<std::size_t>;

std::vector<Column> columns_of(const PointCloud& cloud, const std::vector<std::string>& names) {
  std::vector<Column> columns;
  for (const std::string& name : names) {
    const Column column = name == "1" ? std::nullopt : cloud.find(name);
    // A model that names both intensity and reflectance needs two fields.
    const std::size_t earlier = std::ranges::find(columns, column) - columns.begin();
    columns.push_back(column);
    if (name != "1" && (!column || names[earlier] != name)) {
      refuse("the model needs the field ", shown(name),
             column ? " as well as " + shown(names[earlier]) : "", ", but the cloud has ",
             tuple_text(cloud.fields), "; name its columns with --fields");
    }
  }
  return columns;
}

/// For each of the cloud's fields, the factor that was asked for.
std::vector<std::optional<double>> factors_of(const PointCloud& cloud, const CloudRecipe& recipe,
                                              const std::vector<Column>& used) {
  std::vector<std::optional<double>> factors(cloud.fields.size());
  for (const auto& [name, factor] : recipe.scales) {
    const Column column = cloud.find(name);
    if (!column || (*column >= recipe.axes.size() && std::ranges::count(used, column) == 0)) {
      refuse("a scale is given for ", shown(name), ", but the model reads only the place and ",
             tuple_text(recipe.fields));
    }
    if (factors[*column]) refuse("two scales are given for ", shown(cloud.fields[*column]));
    if (!std::isfinite(factor)) refuse("the scale of ", shown(name), " is ", factor);
    factors[*column] = factor;
  }
  return factors;
}

void require_known_scales(const CloudInput& input, const PointCloud& cloud,
                          const CloudRecipe& recipe, const std::vector<Column>& columns,
                          const std::vector<std::optional<double>>& factors) {
  std::string findings;
  std::string cure;
  for (std::size_t channel = 0; channel < columns.size(); ++channel) {
    const Column column = columns[channel];
    const auto example = recipe.ranges.find(recipe.fields[channel]);
    const bool repeated = &*std::ranges::find(columns, column) != &columns[channel];
    if (!column || example == recipe.ranges.end() || repeated || factors[*column] == 1.0) continue;
    std::vector<double> values(input.points.size());
    for (std::size_t at = 0; at < values.size(); ++at)
      values[at] = input.features[at * columns.size() + channel];
    const std::optional<FieldRange> range = range_of(std::move(values));
    if (!range || !on_another_scale(*range, example->second)) continue;
    const std::string& name = cloud.fields[*column];
    const double given = factors[*column].value_or(1);
    findings += text(findings.empty() ? "its " : ", and its ", name, " runs from ",
                     in_words(*range), factors[*column] ? " once scaled" : "",
                     " where the model's example ran from ", in_words(example->second));
    cure += text(" --scale ", name, '=',
                 likely_factor({range->low / given, range->high / given}, example->second));
  }
  if (findings.empty()) return;
  refuse("the cloud is on another scale than the model: ", findings, "; rescale it with", cure,
         " (LabelOptions::scales in C++), or give a factor of 1 if it is right as it is");
}

/// A cloud that fits stays where it is. Another moves by whole periods, which keeps its cells.
void move_to_fit(std::vector<double>& coordinates, std::size_t axis, const CloudRecipe& recipe) {
  constexpr double kFar = 0x1p30;  // Leaves room in int32 for the rows that layers generate.
  const std::size_t width = 1 + recipe.axes.size();
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  for (std::size_t at = 1 + axis; at < coordinates.size(); at += width) {
    least = std::min(least, std::floor(coordinates[at]));
    most = std::max(most, std::floor(coordinates[at]));
  }
  const std::optional<int> size = recipe.axes[axis].size;
  if (size ? least >= 0 && most < *size : least > -kFar && most < kFar) return;
  const auto period = static_cast<double>(recipe.axes[axis].period);
  const double origin = std::floor((size ? least : (least + most) / 2) / period) * period;
  if (size && most - origin >= *size) {
    refuse("along ", "xyz"[axis], " its voxels run from ", least, " to ", most,
           ", and no move by the model's total stride of ", period,
           " brings them within the model's spatial size of ", *size,
           "; crop or move the cloud, or export the model with a larger size");
  }
  for (std::size_t at = 1 + axis; at < coordinates.size(); at += width) {
    // The difference is rounded, which must not carry a point into the next voxel.
    const double next = std::floor(coordinates[at]) - origin + 1;
    coordinates[at] = std::min(coordinates[at] - origin, std::nextafter(next, next - 1));
  }
}

void require_distinct(const CloudInput& input, std::size_t dimension) {
  std::map<std::array<double, 3>, std::int64_t> point_in;
  for (std::size_t at = 0; at < input.points.size(); ++at) {
    std::array<double, 3> voxel = {};
    for (std::size_t axis = 0; axis < dimension; ++axis)
      voxel[axis] = std::floor(input.coordinates[at * (1 + dimension) + 1 + axis]);
    const auto [earlier, is_new] = point_in.emplace(voxel, input.points[at]);
    if (is_new) continue;
    refuse("points ", earlier->second, " and ", input.points[at],
           " share a voxel, which the model does not allow; export it with reduction= to combine "
           "them");
  }
}

}  // namespace

CloudInput prepare(const PointCloud& cloud, const CloudRecipe& recipe) {
  if (cloud.fields.size() < 3 || cloud.values.size() % cloud.fields.size() != 0) {
    refuse("a cloud needs x, y and z, and a value for each of its points and fields");
  }
  const std::size_t dimension = recipe.axes.size();
  if (dimension > 3) refuse("the model has ", dimension, " spatial axes, but a cloud has 3");
  if (!(recipe.voxel_size > 0) || !std::isfinite(recipe.voxel_size))
    refuse("the voxel size must be positive, not ", recipe.voxel_size);
  const std::vector<Column> columns = columns_of(cloud, recipe.fields);
  const std::vector<std::optional<double>> factors = factors_of(cloud, recipe, columns);
  const Column withheld = cloud.find("withheld");
  CloudInput input;
  for (std::int64_t point = 0; point < cloud.points(); ++point) {
    const double* const row = &cloud.values[point * cloud.fields.size()];
    const auto value = [&](Column at) { return at ? row[*at] * factors[*at].value_or(1) : 1; };
    const auto finite = [](double x) { return std::isfinite(x); };
    if (!std::all_of(row, row + 3, finite) || !std::ranges::all_of(columns, finite, value) ||
        (withheld && row[*withheld] != 0))
      continue;
    input.points.push_back(point);
    input.coordinates.push_back(0);
    for (std::size_t axis = 0; axis < dimension; ++axis)
      input.coordinates.push_back(value(axis) / recipe.voxel_size);
    for (const Column column : columns) input.features.push_back(value(column));
  }
  require_known_scales(input, cloud, recipe, columns, factors);
  for (std::size_t axis = 0; axis < dimension; ++axis) move_to_fit(input.coordinates, axis, recipe);
  if (recipe.distinct_points) require_distinct(input, dimension);
  return input;
}

}  // namespace voxact::detail
