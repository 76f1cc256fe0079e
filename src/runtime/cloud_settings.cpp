#include <algorithm>

#include "runtime/graph.h"
#include "runtime/json.h"

namespace voxact::detail {

void read_cloud_settings(const Json& root, ModelInfo& info) {
  const auto names = [&](const std::string& key, int count) {
    std::vector<std::string> found;
    if (!root.has(key)) return found;
    for (const Json& item : root[key].items()) found.push_back(item.text());
    if (std::ssize(found) != count)
      root[key].fail("has ", found.size(), " names for ", count, " channels");
    return found;
  };
  info.fields = names("fields", info.channels);
  info.classes = names("classes", info.output_channels[0]);
  info.distinct_points = root.has("distinct_points") && root["distinct_points"].flag();
  if (root.has("ranges")) {
    for (const std::string& field : root["ranges"].keys()) {
      const Json range = root["ranges"][field];
      const std::vector<Json> ends = range.items();
      if (std::ranges::count(info.fields, field) == 0) range.fail("is not one of its fields");
      if (ends.size() != 2 || ends[0].real() > ends[1].real()) range.fail("is not [low, high]");
      info.ranges[field] = {ends[0].real(), ends[1].real()};
    }
  }
  if (!root.has("voxel_size")) return;
  const Json given = root["voxel_size"];
  for (const Json& size : given.is_list() ? given.items() : std::vector(info.dimension, given)) {
    if (size.real() <= 0) size.fail("is not positive");
    info.voxel_sizes.push_back(size.real());
  }
  if (std::ssize(info.voxel_sizes) != info.dimension)
    given.fail("has ", info.voxel_sizes.size(), " sizes for ", info.dimension, " axes");
  if (std::ranges::count(info.voxel_sizes, info.voxel_sizes[0]) == info.dimension)
    info.voxel_size = info.voxel_sizes[0];
}

}  // namespace voxact::detail
