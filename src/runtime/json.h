// Checked reading of JSON. Each function refuses a value of another kind.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "io/lines.h"

namespace voxact::detail {

/// A value, and what errors call it.
class Json {
 public:
  /// `source` must hold an object. An error about its syntax calls it `subject`.
  static Json parse(std::string_view source, std::string_view subject, std::string name);

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    refuse(name_, " ", parts...);
  }

  [[nodiscard]] bool has(const std::string& key) const;
  [[nodiscard]] bool is_list() const;
  Json operator[](const std::string& key) const;

  [[nodiscard]] std::vector<std::string> keys() const;
  /// With `noun`, they are called by it and their index.
  [[nodiscard]] std::vector<Json> items(std::string_view noun = "") const;
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] bool flag() const;
  [[nodiscard]] double real() const;

  template <class T>
  [[nodiscard]] T whole(T least, T most) const {
    return static_cast<T>(whole_between(least, most));
  }

  template <class T>
  [[nodiscard]] std::vector<T> wholes(T least, T most) const {
    std::vector<T> values;
    for (const Json& item : items()) values.push_back(item.whole(least, most));
    return values;
  }

  /// The index of this string among the words of `names`.
  [[nodiscard]] int choice(std::string_view names) const;

 private:
  /// Shared and never copied, since copying recurses as deep as the text is nested.
  using Document = std::shared_ptr<const nlohmann::json>;

  Json(Document document, const nlohmann::json& value, std::string name)
      : document_(std::move(document)), value_(&value), name_(std::move(name)) {}

  [[nodiscard]] std::int64_t whole_between(std::int64_t least, std::int64_t most) const;

  Document document_;
  const nlohmann::json* value_;
  std::string name_;
};

}  // namespace voxact::detail
