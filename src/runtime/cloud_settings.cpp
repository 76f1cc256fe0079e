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
  const double size = root["voxel_size"].real();
  if (size <= 0) root["voxel_size"].fail("is not positive");
  info.voxel_size = size;
}

}  // namespace voxact::detail
