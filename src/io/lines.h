// Lines, words and numbers, for headers and text formats.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"
#include "voxact/export.h"

namespace voxact::detail {

using Words = std::vector<std::string_view>;

/// Reads lines that end in LF, CRLF or CR.
class Lines {
 public:
  /// `earlier` lines of the file came before `bytes`.
  explicit Lines(std::string_view bytes, std::int64_t earlier = 0)
      : rest_(bytes), number_(earlier) {}

  /// The next line that holds more than `blanks`.
  std::optional<std::string_view> next(std::string_view blanks = " \t");
  /// What follows the last line's end.
  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] std::int64_t number() const { return number_; }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    refuse("line ", number_, ": ", parts...);
  }

  /// `word` as a number, or as a whole one that is not negative.
  [[nodiscard]] double real(std::string_view word) const;
  [[nodiscard]] std::int64_t count(std::string_view word) const;

 private:
  std::string_view rest_;
  std::int64_t number_;
};

std::string_view trimmed(std::string_view word);
VOXACT_API std::string lower_case(std::string_view word);
/// The runs between blanks and tabs.
Words words_of(std::string_view line);
/// In quotes, shortened, and with no control character.
std::string shown(std::string_view word);
/// With a decimal point, in any locale. It may be NaN or infinite.
std::optional<double> parse_real(std::string_view word);
std::optional<std::int64_t> parse_count(std::string_view word);

}  // namespace voxact::detail
