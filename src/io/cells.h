// Text as people and spreadsheets save it: its encoding, its cells, and their numbers.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/lines.h"

namespace voxact::detail {

/// From UTF-16 too. A typographic minus or blank becomes the plain one.
std::string plain_text(std::string_view bytes);

/// Those that occur in `line`, the likeliest first. A blank stands for any run of blanks and tabs.
std::string delimiters_in(std::string_view line);

/// The first of them that cuts `line` into a point's values; failing that, a blank comes last.
char delimiter_of(std::string_view line);

/// Without their quotes and the blanks round them, and without the empty ones at the end.
Words cells_of(std::string_view line, char delimiter);

/// A cell that stands for a missing value.
bool is_missing(std::string_view cell);

/// `decimal` is '.' or ','. The other may group thousands, as may a blank or an apostrophe.
std::optional<double> number_in(std::string_view cell, char decimal);

inline bool is_number(std::string_view cell) {
  return number_in(cell, '.') || number_in(cell, ',');
}

inline bool is_value(std::string_view cell) { return is_number(cell) || is_missing(cell); }

}  // namespace voxact::detail
