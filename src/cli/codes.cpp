#include "cli/codes.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "io/file.h"
#include "io/names.h"

namespace voxact::cli {
namespace {

using detail::for_a_terminal;
using detail::refuse;

std::optional<std::int32_t> whole_number(const std::string& word) {
  std::int32_t value = 0;
  const char* const end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data(), end, value);
  return error == std::errc() && stop == end && value >= 0 ? std::optional(value) : std::nullopt;
}

std::int32_t class_named(const std::string& name, const ModelInfo& model) {
  const auto found = std::ranges::find(model.classes, name);
  if (found != model.classes.end()) return static_cast<std::int32_t>(found - model.classes.begin());
  const std::optional<std::int32_t> index = whole_number(name);
  if (!index || *index >= model.output_channels[0]) {
    refuse("--codes names ", for_a_terminal(name),
           ", which is neither a class of the model nor the index of one; see `voxact info`");
  }
  return *index;
}

}  // namespace

std::vector<std::int32_t> codes_for(const ModelInfo& model, const std::vector<std::string>& words) {
  if (words.empty()) return {};
  const auto is_named = [](const std::string& word) { return word.find('=') != std::string::npos; };
  const bool named = is_named(words[0]);
  std::vector<std::int32_t> codes(model.output_channels[0], -1);
  const auto shown = [&](std::size_t index) {
    return model.classes.empty() ? std::to_string(index) : for_a_terminal(model.classes[index]);
  };
  if (!named && words.size() != codes.size())
    refuse("--codes has ", words.size(), " codes, but the model has ", codes.size(), " classes");
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    const std::size_t sign = word.rfind('=');
    const auto code = whole_number(named ? word.substr(sign + 1) : word);
    if (is_named(word) != named || !code)
      refuse("--codes must be like ground=2,building=6 or like 2,6, but has ",
             for_a_terminal(word));
    const std::size_t index = named ? class_named(word.substr(0, sign), model) : at;
    if (codes[index] >= 0) refuse("--codes has two codes for the class ", shown(index));
    codes[index] = *code;
  }
  if (const auto missing = std::ranges::find(codes, -1); missing != codes.end())
    refuse("--codes has no code for the class ", shown(missing - codes.begin()),
           "; each class needs one");
  return codes;
}

}  // namespace voxact::cli
