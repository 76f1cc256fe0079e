// A point to a line, after any titles, a count and a header.
#include <algorithm>
#include <limits>

#include "io/cells.h"
#include "io/fields.h"
#include "io/formats.h"
#include "io/preamble.h"
#include "io/records.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {
namespace {

/// Calls `visit(line, cells)` for each point. Returns the sum of the count lines among them.
template <class Visit>
std::int64_t for_each_point(Lines& lines, const TextLayout& layout, const Visit& visit) {
  std::int64_t counted = 0;
  while (const auto line = lines.next()) {
    const Words cells = cells_of(*line, layout.delimiter);
    if (cells.empty() || is_comment(*line) || trimmed(*line) == trimmed(layout.header)) continue;
    if (const auto count =
            layout.count && cells.size() == 1 ? parse_count(cells[0]) : std::nullopt) {
      counted += std::min<std::int64_t>(*count, kMaxRows);
    } else {
      visit(*line, cells);
    }
  }
  return counted;
}

/// Names the columns of a file with no header. Of one with, leaves out those that hold words.
void settle_names(TextLayout& layout, const Words& first, std::string_view extension,
                  const Lines& lines) {
  if (std::ssize(first) > kMaxFields) lines.fail("there are more than ", kMaxFields, " columns");
  if (!layout.header.empty()) {
    for (std::size_t at = 0; at < std::min(first.size(), layout.names.size()); ++at) {
      if (!is_axis(layout.names[at]) && !is_number(first[at]) && !is_missing(first[at]))
        layout.names[at].clear();
    }
    return;
  }
  const auto margin = std::ranges::find_if_not(first, &std::string_view::empty) - first.begin();
  const std::int64_t width = std::ssize(first) - margin;
  if (width < 3) lines.fail("there are ", width, " values, but a point needs 3");
  const bool coloured = width == 6 && (extension == ".pts" || extension == ".xyzrgb");
  const Words known =
      words_of(coloured                                            ? "red green blue"
               : width == 6 && extension == ".xyzn"                ? "nx ny nz"
               : extension == ".pts" && (width == 4 || width == 7) ? "intensity red green blue"
                                                                   : "");
  layout.names.assign(margin, "");
  for (std::int64_t at = 0; at < width; ++at) {
    layout.names.push_back(at < 3 || known.empty() ? name_by_place(at)
                                                   : std::string(known[at - 3]));
  }
}

/// One value that can be read in only one way settles it for the file.
char decimal_mark(Lines lines, const TextLayout& layout) {
  std::optional<char> mark;
  std::string unclear;
  for_each_point(lines, layout, [&](std::string_view /*line*/, const Words& cells) {
    for (std::size_t at = 0; !mark && at < std::min(cells.size(), layout.names.size()); ++at) {
      if (layout.names[at].empty()) continue;
      const bool point = number_in(cells[at], '.').has_value();
      if (point != number_in(cells[at], ',').has_value()) {
        mark = point ? '.' : ',';
      } else if (point && unclear.empty() && cells[at].find(',') != std::string_view::npos) {
        unclear = text("line ", lines.number(), ": ", shown(cells[at]));
      }
    }
  });
  if (!mark && !unclear.empty() && layout.delimiter != ';') {
    refuse(unclear,
           " may have a decimal comma or a thousands separator; save it with decimal points, or "
           "with semicolons between the values");
  }
  return mark.value_or(unclear.empty() ? '.' : ',');
}

}  // namespace

PointCloud parse_text(std::string_view bytes, std::string_view extension) {
  const std::string plain = plain_text(bytes);
  Lines lines(plain);
  TextLayout layout = read_preamble(lines);
  Lines ahead = lines;
  settle_names(
      layout,
      cells_of(ahead.next().value_or(layout.header.empty() ? "0 0 0" : ""), layout.delimiter),
      extension, ahead);
  const char decimal = decimal_mark(lines, layout);

  PointCloud cloud{"text", layout.names, {}};
  std::erase(cloud.fields, "");
  const std::size_t width = layout.names.size();
  const std::int64_t counted =
      for_each_point(lines, layout, [&](std::string_view line, const Words& cells) {
        // Missing values at the end still leave their delimiters.
        const std::size_t delimited =
            layout.delimiter == ' ' ? 0 : std::ranges::count(line, layout.delimiter) + 1;
        if (cells.size() > width || std::max(cells.size(), delimited) < width) {
          lines.fail("there are ", cells.size(), " values, but ",
                     layout.header.empty() ? "the first point has " : "the header has ", width);
        }
        for (std::size_t at = 0; at < width; ++at) {
          const std::string_view cell = at < cells.size() ? cells[at] : "";
          if (layout.names[at].empty()) {
            if (layout.header.empty() && !cell.empty())
              lines.fail("the first point lacks column ", at + 1, "; add a header");
            continue;
          }
          const auto value = number_in(cell, decimal);
          if (!value && !is_missing(cell)) {
            lines.fail(shown(cell),
                       is_number(cell) ? " has another decimal mark than the values before it"
                                       : " is not a number",
                       layout.header.empty() && !is_number(cell)
                           ? "; a column of words needs a header that names x, y and z"
                           : "");
          }
          cloud.values.push_back(value.value_or(std::numeric_limits<double>::quiet_NaN()));
        }
      });
  if (layout.count && *layout.count != cloud.points() - counted) {
    refuse("its count line says ", *layout.count, " points, but there are ",
           cloud.points() - counted);
  }
  return cloud;
}

}  // namespace voxact::detail
