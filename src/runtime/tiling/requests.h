// What Python asks for, as JSON, since the torch binding passes only tensors and numbers.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/json.h"
#include "voxact/model.h"

namespace voxact::detail {

/// Every whole number up to this one is also a float64.
inline constexpr std::int64_t kMostInRequests = std::int64_t{1} << 53;

/// A path is a list of its bytes, which need not be text.
std::filesystem::path path_in(const Json& bytes);
/// From "scales", "memory", "device_memory" and "tile_points", each of which may be absent.
LabelOptions label_options_in(const Json& request);
/// From "cloud", with "columns" and "fields" if they are there.
CloudReader reader_in(const Json& request);

struct LabelRequest {
  LabelOptions options;
  bool wants_scores;
  /// Absent if the caller has the points, whose columns `header` then names.
  std::optional<CloudReader> reader;
  PointCloud header;
};

VOXACT_API LabelRequest read_label_request(std::string_view json);

/// Does the "step" of a request, which is "describe" or a step of a survey, and returns JSON.
VOXACT_API std::string answer(Session& session, std::string_view json);

}  // namespace voxact::detail
