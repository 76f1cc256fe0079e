#include "io/names.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string_view>

namespace voxact::detail {
namespace {

std::string as_json(const std::string& name, bool in_ascii) {
  return nlohmann::json(name).dump(-1, ' ', in_ascii, nlohmann::json::error_handler_t::replace);
}

/// It keeps its quotes if it has escapes, or could be taken for a list or a formula.
std::string bare_if_plain(const std::string& name, const std::string& json) {
  const bool plain = json == '"' + name + '"' && name.find_first_not_of(" =+-@") == 0 &&
                     name.back() != ' ' && name.find(',') == std::string::npos;
  return plain ? name : json;
}

}  // namespace

std::string without_end_header(std::string name, const char* stand_in) {
  for (std::size_t at = 0; (at = name.find("end_header", at)) != std::string::npos;)
    name.replace(at + 3, 1, stand_in);
  return name;
}

std::string for_a_file(const std::string& name) {
  return bare_if_plain(name, without_end_header(as_json(name, true), "\\u005f"));
}

std::string for_a_terminal(const std::string& name) {
  // JSON lets these pass: the further controls, and the blocks with marks that reorder a line.
  constexpr std::array kControls{"\\u007f", "\\u008", "\\u009", "\\u202", "\\u206"};
  const std::string ascii = as_json(name, true);
  const bool has_control = std::ranges::any_of(
      kControls, [&](const char* start) { return ascii.find(start) != std::string::npos; });
  return bare_if_plain(name, has_control ? ascii : as_json(name, false));
}

}  // namespace voxact::detail
