// A point to a line, after any titles, a count and a header.
#include <algorithm>
#include <limits>

#include "io/cells.h"
#include "io/fields.h"
#include "io/formats.h"
#include "io/preamble.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

/// Calls `visit(line, cells)` for each point, and checks each count.
template <class Visit>
void for_each_point(Lines& lines, const TextLayout& layout, const Visit& visit) {
  std::optional<std::int64_t> count = layout.count;
  std::int64_t found = 0;
  const auto check_count = [&] {
    if (count && *count != found)
      refuse("its count line says ", *count, " points, but there are ", found);
  };
  while (const auto line = lines.next()) {
    Words cells = cells_of(*line, layout.delimiter);
    if (cells.empty() || trimmed(*line) == trimmed(layout.header) || layout.is_comment(*line))
      continue;
    if (count && cells.size() == 1 && parse_count(cells[0])) {
      check_count();
      count = parse_count(cells[0]);
      found = 0;
      continue;
    }
    visit(*line, cells);
    ++found;
  }
  check_count();
}

/// Names the columns of a file with no header, from its first point.
void name_columns(TextLayout& layout, Lines lines, std::string_view extension) {
  const Words first = cells_of(lines.next().value_or("0 0 0"), layout.delimiter);
  if (std::ssize(first) > kMaxFields) lines.fail("there are more than ", kMaxFields, " columns");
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
  // pandas writes 0, 1, 2 over columns that have no names.
  bool numbered = !layout.count &&
                  (layout.delimiter != ' ' || lines.rest().find('.') != std::string_view::npos);
  for (std::int64_t at = 0; at < width; ++at) {
    layout.names.push_back(at < 3 || known.empty() ? name_by_place(at)
                                                   : std::string(known[at - 3]));
    numbered &= first[margin + at] == std::to_string(at);
  }
  if (numbered) {
    lines.fail(
        "0, 1, 2 may be a point or the columns' numbers; write a header that names x, y and "
        "z above the point, or in place of the numbers");
  }
  layout.spellings = layout.names;
}

/// Leaves out each column of words under a header, and returns the decimal mark. The first value
/// that can be read in only one way settles that for the file.
char survey(Lines lines, TextLayout& layout) {
  std::optional<char> mark;
  std::string unclear;
  std::vector<bool> begun(layout.names.size(), layout.header.empty());
  for_each_point(lines, layout, [&](std::string_view /*line*/, const Words& cells) {
    for (std::size_t at = 0; at < std::min(cells.size(), begun.size()); ++at) {
      std::string& name = layout.names[at];
      if (!begun[at] && !is_missing(cells[at])) {
        begun[at] = true;
        if (!is_number(cells[at]) && !is_usual(name)) name.clear();
      }
      if (mark || name.empty()) continue;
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
  const bool headed = !layout.header.empty();
  if (!headed) name_columns(layout, lines, extension);
  const char decimal = survey(lines, layout);

  PointCloud cloud{"text", {}, {}};
  for (std::size_t at = 0; at < layout.names.size(); ++at) {
    if (!layout.names[at].empty()) cloud.fields.push_back(layout.spellings[at]);
  }
  for_each_point(lines, layout, [&](std::string_view line, Words& cells) {
    if (cells.back().starts_with('"') && std::ranges::count(line, '"') % 2 != 0)
      lines.fail("a quote is not closed; close it, or take the line break out of its cell");
    if (trimmed(line).starts_with("# ") || trimmed(line).starts_with("// "))
      lines.fail("this may be a comment or a point; delete the line, or its mark");
    if (!layout.is_as_wide(line, cells)) {
      lines.fail("there are ", cells.size(), " values, but ",
                 layout.header.empty() ? "the first point has " : "the header has ",
                 layout.names.size(), "; give each column one name and each point one line");
    }
    cells.resize(layout.names.size());
    for (std::size_t at = 0; at < cells.size(); ++at) {
      const std::string_view cell = cells[at];
      if (layout.names[at].empty()) {
        if (!headed && !cell.empty())
          lines.fail("the first point lacks column ", at + 1, "; add a header");
        if (const std::string word = lower_case(cell);
            word == "total" || word == "grand total" || word == "sum")
          lines.fail(shown(cell), " marks a row of sums, which is no point; delete the line");
        continue;
      }
      const auto value = number_in(cell, decimal);
      if (!value && is_number(cell))
        lines.fail(shown(cell), " has another decimal mark than the values before it");
      if (!value && !is_missing(cell)) {
        lines.fail(shown(cell), " is not a number; correct it or delete the line",
                   headed ? "" : ". A column of words needs a header that names x, y and z");
      }
      cloud.values.push_back(value.value_or(std::numeric_limits<double>::quiet_NaN()));
    }
  });
  return cloud;
}

}  // namespace voxact::detail
