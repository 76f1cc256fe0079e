// Checked reading of JSON. Each function refuses a value of another kind.
#pragma once

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "io/lines.h"

namespace voxact::detail {

/// A value, and what errors call it.
class Json {
 public:
  /// Never copied, since copying recurses as deep as the text is nested.
  static nlohmann::json parse(std::string_view source, std::string_view name) {
    if (count_values(source) > kMaxValues)
      refuse(name, " has more than the limit of ", kMaxValues, " values");
    nlohmann::json document = nlohmann::json::parse(source, nullptr, false);
    if (!document.is_object()) refuse(name, " is not a JSON object");
    return document;
  }

  Json(const nlohmann::json& value, std::string name) : value_(&value), name_(std::move(name)) {}

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    refuse(name_, " ", parts...);
  }

  [[nodiscard]] bool has(const std::string& key) const { return value_->contains(key); }

  Json operator[](const std::string& key) const {
    if (!has(key)) fail("has no ", shown(key));
    return {value_->at(key), detail::text(shown(key), " of ", name_)};
  }

  [[nodiscard]] std::vector<std::string> keys() const {
    if (!value_->is_object()) fail("is not an object");
    std::vector<std::string> found;
    for (const auto& entry : value_->items()) found.push_back(entry.key());
    return found;
  }

  /// With `noun`, they are called by it and their index.
  [[nodiscard]] std::vector<Json> items(std::string_view noun = "") const {
    if (!value_->is_array()) fail("is not a list");
    std::vector<Json> found;
    for (const nlohmann::json& item : *value_) {
      found.emplace_back(
          item, noun.empty() ? "an entry of " + name_ : detail::text(noun, " ", found.size()));
    }
    return found;
  }

  [[nodiscard]] const std::string& text() const {
    if (!value_->is_string()) fail("is not a string");
    return value_->get_ref<const std::string&>();
  }

  [[nodiscard]] bool flag() const {
    if (!value_->is_boolean()) fail("is not true or false");
    return value_->get<bool>();
  }

  [[nodiscard]] double real() const {
    if (!value_->is_number() || !std::isfinite(value_->get<double>())) fail("is not a number");
    return value_->get<double>();
  }

  template <class T>
  [[nodiscard]] T whole(T least, T most) const {
    const double value = real();
    if (!value_->is_number_integer() || value < static_cast<double>(least) ||
        value > static_cast<double>(most)) {
      fail("is ", value, ", not a whole number from ", least, " to ", most);
    }
    return value_->get<T>();
  }

  template <class T>
  [[nodiscard]] std::vector<T> wholes(T least, T most) const {
    std::vector<T> values;
    for (const Json& item : items()) values.push_back(item.whole(least, most));
    return values;
  }

  /// The index of this string among the words of `names`.
  [[nodiscard]] int choice(std::string_view names) const {
    const Words words = words_of(names);
    const auto found = std::ranges::find(words, text());
    if (found == words.end()) fail("is ", shown(text()), ", not one of: ", names);
    return static_cast<int>(found - words.begin());
  }

 private:
  /// A parsed value takes up to 100 bytes, for as little as one of text.
  static constexpr std::int64_t kMaxValues = 1 << 21;

  static std::int64_t count_values(std::string_view source) {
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

  const nlohmann::json* value_;
  std::string name_;
};

}  // namespace voxact::detail
