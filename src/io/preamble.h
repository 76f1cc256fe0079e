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
  std::vector<std::string> names;  ///< For each column; empty for one that is not read.
  std::string_view header;         ///< Its line, which joined files repeat.
  std::optional<std::int64_t> count;
};

bool is_comment(std::string_view line);

inline bool is_axis(const std::string& name) { return name == "x" || name == "y" || name == "z"; }

/// Reads up to the first point, and leaves `lines` before it.
TextLayout read_preamble(Lines& lines);

}  // namespace voxact::detail
