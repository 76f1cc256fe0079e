#include "runtime/tiling/requests.h"

#include <nlohmann/json.hpp>

#include "core/free_memory.h"
#include "runtime/tiling/survey.h"

namespace voxact::detail {
namespace {

Json parse(std::string_view json) { return Json::parse(json, "the request", "the request"); }

std::vector<std::string> names_in(const Json& request, const std::string& key) {
  std::vector<std::string> names;
  if (!request.has(key)) return names;
  for (const Json& name : request[key].items()) names.push_back(name.text());
  return names;
}

nlohmann::json describe(TileRunner& runner, const Json& /*request*/) {
  const ModelInfo& info = runner.info();
  nlohmann::json reply{{"voxel_sizes", info.voxel_sizes},
                       {"fields", info.fields},
                       {"classes", info.classes},
                       {"obstacle", runner.reach().obstacle},
                       {"free_memory", free_host_memory()}};
  for (const AxisReach& axis : runner.reach().axes) {
    reply["alignment"].push_back(axis.alignment);
    reply["halo"].push_back({axis.below, axis.above});
  }
  return reply;
}

}  // namespace

std::filesystem::path path_in(const Json& bytes) {
  const std::vector<int> values = bytes.wholes(1, 255);
  return std::string(values.begin(), values.end());
}

LabelOptions label_options_in(const Json& request) {
  const auto limit = [&](const std::string& key) {
    return request.has(key) ? std::optional(request[key].whole<std::int64_t>(1, kMostInRequests))
                            : std::nullopt;
  };
  LabelOptions options{.memory = limit("memory"),
                       .device_memory = limit("device_memory"),
                       .tile_points = limit("tile_points")};
  if (!request.has("scales")) return options;
  for (const std::string& field : request["scales"].keys())
    options.scales[field] = request["scales"][field].real();
  return options;
}

CloudReader reader_in(const Json& request) {
  ReadOptions options{.fields = names_in(request, "fields")};
  if (request.has("columns")) options.columns = request["columns"].whole(INT32_MIN, INT32_MAX);
  return CloudReader(path_in(request["cloud"]), options);
}

LabelRequest read_label_request(std::string_view json) {
  const Json request = parse(json);
  return {label_options_in(request),
          request["scores"].flag(),
          request.has("cloud") ? std::optional(reader_in(request)) : std::nullopt,
          {"", names_in(request, "fields"), {}, names_in(request, "spellings")}};
}

std::string answer(Session& session, std::string_view json) {
  constexpr std::array kSteps{describe, scan_file, plan_survey, deal_file, run_tile, write_file};
  const Json request = parse(json);
  const auto step = kSteps.at(request["step"].choice("describe scan plan deal tile write"));
  return step(TileRunner::of(session), request).dump();
}

}  // namespace voxact::detail
