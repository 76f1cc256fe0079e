#include "runtime/cloud_input.h"

#include <algorithm>
#include <cmath>

#include "io/fields.h"
#include "io/lines.h"
#include "runtime/tiling/placement.h"

namespace voxact::detail {

CloudRecipe recipe_of(const ModelInfo& info, const std::map<std::string, double>& scales) {
  if (info.voxel_sizes.empty() || info.fields.empty()) {
    refuse(
        "the model does not say how to voxelise a cloud; export it with voxel_size= and fields=");
  }
  return {info.voxel_sizes, info.fields, scales, info.ranges};
}

CloudInput::CloudInput(const PointCloud& header, CloudRecipe recipe)
    : recipe_(std::move(recipe)),
      names_(header.fields),
      withheld_(header.find("withheld")),
      extent_(Box::nowhere(static_cast<int>(recipe_.voxel_sizes.size()))) {
  if (names_.size() < 3 || header.values.size() % names_.size() != 0)
    refuse("a cloud needs x, y and z, and a value for each of its points and fields");
  if (extent_.axes > kMostAxes)
    refuse("the model has ", extent_.axes, " axes, but a cloud has only x, y, z and a time");
  for (const double size : recipe_.voxel_sizes) {
    if (!(size > 0) || !std::isfinite(size)) refuse("the voxel size must be positive, not ", size);
    axes_.push_back(axes_.size() < 3 ? axes_.size() : time_column(header));
  }
  find_columns(header);
  find_factors(header);
  for (std::size_t channel = 0; channel < channels_.size(); ++channel) {
    const Column column = channels_[channel];
    const bool repeated = &*std::ranges::find(channels_, column) != &channels_[channel];
    if (column && recipe_.ranges.contains(recipe_.fields[channel]) && !repeated &&
        factors_[*column] != 1.0)
      checked_.push_back({channel, *column});
  }
}

void CloudInput::find_columns(const PointCloud& header) {
  for (const std::string& name : recipe_.fields) {
    const Column column = name == "1" ? std::nullopt : header.find(name);
    // A model that names both intensity and reflectance needs two fields.
    const std::size_t earlier = std::ranges::find(channels_, column) - channels_.begin();
    channels_.push_back(column);
    if (name != "1" && (!column || recipe_.fields[earlier] != name)) {
      refuse("the model needs the field ", shown(name),
             column ? " as well as " + shown(recipe_.fields[earlier]) : "", ", but the cloud has ",
             tuple_text(names_), "; name its columns with --fields");
    }
  }
}

void CloudInput::find_factors(const PointCloud& header) {
  factors_.resize(names_.size());
  for (const auto& [name, factor] : recipe_.scales) {
    const Column column = header.find(name);
    if (!column ||
        std::ranges::count(axes_, *column) + std::ranges::count(channels_, column) == 0) {
      refuse("a scale is given for ", shown(name), ", but the model reads only the place and ",
             tuple_text(recipe_.fields));
    }
    if (factors_[*column]) refuse("two scales are given for ", shown(names_[*column]));
    if (!std::isfinite(factor)) refuse("the scale of ", shown(name), " is ", factor);
    factors_[*column] = factor;
  }
}

RecordLayout CloudInput::layout() const {
  return {extent_.axes, static_cast<int>(channels_.size())};
}

std::span<double> CloudInput::take(std::span<const double> values) {
  const int width = layout().width();
  records_.resize(values.size() / names_.size() * width);
  double* record = records_.data();
  for (std::size_t first = 0; first < values.size(); first += names_.size()) {
    const double* const row = &values[first];
    const auto value = [&](Column at) { return at ? row[*at] * factors_[*at].value_or(1) : 1; };
    const auto finite = [](double x) { return std::isfinite(x); };
    double* const position = record + RecordLayout::kPosition;
    double* const features = position + axes_.size();
    record[0] = static_cast<double>(seen_++);
    record[1] = 0;
    std::ranges::transform(channels_, features, value);
    if (!std::all_of(row, row + 3, finite) || !finite(row[axes_.back()]) ||
        !std::all_of(features, record + width, finite) || (withheld_ && row[*withheld_] != 0))
      continue;
    for (std::size_t axis = 0; axis < axes_.size(); ++axis)
      position[axis] = value(axes_[axis]) / recipe_.voxel_sizes[axis];
    extent_.include(position);
    for (Checked& field : checked_) field.sample.add(features[field.channel]);
    record += width;
  }
  return {records_.data(), record};
}

void CloudInput::require_known_scales() const {
  std::string findings;
  std::string cure;
  for (const auto& [channel, column, sample] : checked_) {
    const FieldRange example = recipe_.ranges.at(recipe_.fields[channel]);
    const std::optional<FieldRange> range = range_of(sample.values());
    if (!range || !on_another_scale(*range, example)) continue;
    const double given = factors_[column].value_or(1);
    findings += text(findings.empty() ? "its " : ", and its ", names_[column], " runs from ",
                     in_words(*range), factors_[column] ? " once scaled" : "",
                     " where the model's example ran from ", in_words(example));
    cure += text(" --scale ", names_[column], '=',
                 likely_factor({range->low / given, range->high / given}, example));
  }
  if (findings.empty()) return;
  refuse("the cloud is on another scale than the model: ", findings, "; rescale it with", cure,
         " (the option `scales` in Python and C++), or give a factor of 1 if it is right as it is");
}

std::vector<double> voxel_coordinates(const PointCloud& cloud,
                                      const std::vector<double>& voxel_sizes) {
  constexpr AxisReach kManyLevels{.alignment = 1 << 20};
  CloudInput input(cloud, {voxel_sizes});
  const std::span<double> records = input.take(cloud.values);
  place(input.extent(), {std::vector(voxel_sizes.size(), kManyLevels)})
      .move(records, input.layout());
  std::vector<double> coordinates;
  for (auto at = records.begin(); at != records.end(); at += input.layout().width())
    coordinates.insert(coordinates.end(), at + 1, at + input.layout().width());
  return coordinates;
}

}  // namespace voxact::detail
