// Text as people and spreadsheets save it: its encoding, its cells, and their numbers.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/lines.h"

namespace voxact::detail {

inline constexpr std::size_t kNone = std::string_view::npos;

/// From UTF-16 too. A typographic minus or blank becomes the plain one.
std::string plain_text(std::string_view bytes);

/// The one that cuts `line` into values, or else one that it has. A blank stands for a run of them.
char delimiter_of(std::string_view line);

/// Without their quotes and the blanks round them, and without the empty ones at the end.
Words cells_of(std::string_view line, char delimiter);

bool is_missing(std::string_view cell);

/// `decimal` is '.' or ','. The other may group thousands, as may a blank or an apostrophe.
std::optional<double> number_in(std::string_view cell, char decimal);

inline bool is_number(std::string_view cell) {
  return number_in(cell, '.') || number_in(cell, ',');
}

inline bool is_value(std::string_view cell) { return is_number(cell) || is_missing(cell); }

}  // namespace voxact::detail
