#include <algorithm>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <limits>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/commands.h"
#include "io/names.h"

namespace voxact::cli {
namespace {

using detail::for_a_terminal;
using Facts = nlohmann::ordered_json;

/// A safetensors file begins with its header's length in 64 bits, and then the header.
bool is_model(const path& file) {
  std::string start(10, ' ');
  if (std::error_code error; std::filesystem::is_regular_file(file, error))
    std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return file.extension() == ".safetensors" || start.ends_with(std::string("\0\0\0\0{\"", 6));
}

/// On each axis, in voxels. Null for a model that cannot run in tiles.
Facts halo_of(const Reach& reach) {
  Facts halo;
  if (!reach.obstacle.empty()) return halo;
  for (const AxisReach& axis : reach.axes) halo.push_back(std::max(axis.below, axis.above));
  return halo;
}

Facts about(const Model& loaded) {
  const ModelInfo& model = loaded.info();
  Facts ranges = Facts::object();
  for (const auto& [field, range] : model.ranges) ranges[field] = {range.low, range.high};
  return {{"kind", "model"},
          {"format_version", model.format_version},
          {"dimension", model.dimension},
          {"dtype", name_of(model.dtype)},
          {"channels", model.channels},
          {"output_channels", model.output_channels},
          {"parameters", model.parameters},
          {"operations", model.operations},
          {"passes", model.passes},
          {"voxel_size", model.voxel_size            ? Facts(*model.voxel_size)
                         : model.voxel_sizes.empty() ? Facts()
                                                     : Facts(model.voxel_sizes)},
          {"halo", halo_of(loaded.reach())},
          {"fields", model.fields},
          {"ranges", ranges},
          {"classes", model.classes}};
}

Facts about(CloudReader reader) {
  std::int64_t finite = 0;
  constexpr double kFar = std::numeric_limits<double>::infinity();
  std::array least{kFar, kFar, kFar};
  std::array most{-kFar, -kFar, -kFar};
  for (PointCloud part = reader.read(); part.points() > 0; part = reader.read()) {
    for (std::size_t first = 0; first < part.values.size(); first += part.fields.size()) {
      const double* const point = &part.values[first];
      if (!std::all_of(point, point + 3, [](double x) { return std::isfinite(x); })) continue;
      ++finite;
      for (int axis = 0; axis < 3; ++axis) {
        least[axis] = std::min(least[axis], point[axis]);
        most[axis] = std::max(most[axis], point[axis]);
      }
    }
  }
  return {{"kind", "cloud"},
          {"format", reader.header().format},
          {"fields", reader.header().fields},
          {"points", finite},
          {"not_finite", reader.points() - finite},
          {"min", finite > 0 ? Facts(least) : Facts()},
          {"max", finite > 0 ? Facts(most) : Facts()}};
}

std::string plain(const Facts& value) {
  if (value.is_string()) return for_a_terminal(value.get<std::string>());
  if (value.is_array()) return plain(value[0]) + " to " + plain(value[1]);
  if (value.is_number_integer()) return grouped(value.get<std::int64_t>());
  std::ostringstream digits;
  digits << std::setprecision(10) << value.get<double>();
  return digits.str();
}

}  // namespace

int info(const InfoArguments& arguments) {
  const Facts facts = is_model(arguments.file)
                          ? about(Model::load(arguments.file))
                          : about(CloudReader(arguments.file, arguments.reading));
  if (arguments.json) {
    std::cout << facts.dump(-1, ' ', true, Facts::error_handler_t::replace) << '\n';
    return 0;
  }
  for (const auto& fact : facts.items()) {
    std::string label = fact.key() + ':';
    std::ranges::replace(label, '_', ' ');
    // A single value iterates as a list of itself, and null as an empty one.
    std::string values;
    for (const auto& item : fact.value().items()) {
      values += (values.empty() ? "" : ", ") +
                (fact.value().is_object() ? for_a_terminal(item.key()) + ' ' : "") +
                plain(item.value());
    }
    std::cout << std::left << std::setw(17) << label << (values.empty() ? "none" : values) << '\n';
  }
  return 0;
}

}  // namespace voxact::cli
