// What comes before the points of a text file: titles, a count and a header.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/lines.h"

namespace voxact::detail {

struct TextLayout {
  char delimiter = ' ';
  std::string_view header;             ///< Its line, which joined files repeat. Empty for none.
  std::vector<std::string> spellings;  ///< The header's name for each column.
  std::vector<std::string> names;      ///< The usual ones; empty for a column that is not read.
  std::optional<std::int64_t> count;

  /// Whether `line` has a cell for each column. Missing values at its end leave their delimiters.
  [[nodiscard]] bool is_as_wide(std::string_view line, const Words& cells) const;
  /// Whether `line` is as wide, and has a number or a missing value for each axis.
  [[nodiscard]] bool fits(std::string_view line) const;
  /// Whether `line` begins with # or //, and is no row of the table.
  [[nodiscard]] bool is_comment(std::string_view line) const;
};

/// Reads up to the first point, and leaves `lines` before it.
TextLayout read_preamble(Lines& lines);

}  // namespace voxact::detail
