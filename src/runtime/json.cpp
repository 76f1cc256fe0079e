#include "runtime/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace voxact::detail {
namespace {

/// A parsed value takes up to 100 bytes, for as little as one of text.
constexpr std::int64_t kMaxValues = 1 << 21;

std::int64_t count_values(std::string_view source) {
  std::int64_t count = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < source.size(); ++at) {
    const char letter = source[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (!quoted && (letter == ',' || letter == '[' || letter == '{')) ++count;
  }
  return count;
}

}  // namespace

Json Json::parse(std::string_view source, std::string_view subject, std::string name) {
  if (count_values(source) > kMaxValues)
    refuse(subject, " has more than the limit of ", kMaxValues, " values");
  const auto document =
      std::make_shared<const nlohmann::json>(nlohmann::json::parse(source, nullptr, false));
  if (!document->is_object()) refuse(subject, " is not a JSON object");
  return {document, *document, std::move(name)};
}

bool Json::has(const std::string& key) const { return value_->contains(key); }

bool Json::is_list() const { return value_->is_array(); }

Json Json::operator[](const std::string& key) const {
  if (!has(key)) fail("has no ", shown(key));
  return {document_, value_->at(key), detail::text(shown(key), " of ", name_)};
}

std::vector<std::string> Json::keys() const {
  if (!value_->is_object()) fail("is not an object");
  std::vector<std::string> found;
  for (const auto& entry : value_->items()) found.push_back(entry.key());
  return found;
}

std::vector<Json> Json::items(std::string_view noun) const {
  if (!is_list()) fail("is not a list");
  std::vector<Json> found;
  for (const nlohmann::json& item : *value_) {
    found.push_back(
        {document_, item,
         noun.empty() ? "an entry of " + name_ : detail::text(noun, " ", found.size())});
  }
  return found;
}

const std::string& Json::text() const {
  if (!value_->is_string()) fail("is not a string");
  return value_->get_ref<const std::string&>();
}

bool Json::flag() const {
  if (!value_->is_boolean()) fail("is not true or false");
  return value_->get<bool>();
}

double Json::real() const {
  if (!value_->is_number() || !std::isfinite(value_->get<double>())) fail("is not a number");
  return value_->get<double>();
}

std::int64_t Json::whole_between(std::int64_t least, std::int64_t most) const {
  const double value = real();
  if (!value_->is_number_integer() || value < static_cast<double>(least) ||
      value > static_cast<double>(most)) {
    fail("is ", value, ", not a whole number from ", least, " to ", most);
  }
  return value_->get<std::int64_t>();
}

int Json::choice(std::string_view names) const {
  const Words words = words_of(names);
  const auto found = std::ranges::find(words, text());
  if (found == words.end()) fail("is ", shown(text()), ", not one of: ", names);
  return static_cast<int>(found - words.begin());
}

}  // namespace voxact::detail
