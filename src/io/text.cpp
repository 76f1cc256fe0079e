// A point to a line, after any titles, a count and a header.
#include <algorithm>
#include <limits>

#include "io/cells.h"
#include "io/fields.h"
#include "io/formats.h"
#include "io/records.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {
namespace {

struct Layout {
  char delimiter = ' ';
  std::vector<std::string> names;  ///< For each column; empty for one that is not read.
  std::string_view header;         ///< Its line, which joined files repeat.
  std::optional<std::int64_t> count;
};

bool is_comment(std::string_view line) {
  line = trimmed(line);
  if (!line.starts_with('#')) return line.starts_with("//");
  // What a spreadsheet leaves in a cell that failed, such as #VALUE! or #N/A, stands for a point.
  const std::string_view cell = line.substr(0, line.find_first_of(" \t,;|"));
  return cell.size() < 4 || !(is_missing(cell) || cell.ends_with('!') || cell.ends_with('?'));
}

bool is_axis(const std::string& name) { return name == "x" || name == "y" || name == "z"; }

/// A header's names. A comment's mark, and a unit after a blank, are not columns.
std::vector<std::string> names_in(std::string_view line, char delimiter) {
  if (is_comment(line)) line.remove_prefix(std::min(line.size(), line.find_first_not_of("#/ \t")));
  Words cells = cells_of(line, delimiter);
  if (delimiter == ' ')
    std::erase_if(cells, [](std::string_view cell) { return cell.find_first_of("([") == 0; });
  if (std::ssize(cells) > kMaxFields) refuse("a line has more than ", kMaxFields, " columns");
  return usual_names({cells.begin(), cells.end()});
}

/// Reads up to the first point, and leaves `lines` before it.
Layout read_preamble(Lines& lines) {
  Layout layout;
  std::string_view title;
  for (Lines before = lines; const auto line = lines.next(); before = lines) {
    const char delimiter = delimiter_of(*line);
    const Words cells = cells_of(*line, delimiter);
    const auto numbers = is_comment(*line) ? 0 : std::ranges::count_if(cells, is_number);
    const auto filled =
        std::ranges::count_if(cells, [](std::string_view cell) { return !cell.empty(); });
    if (filled == 1 && parse_count(cells[0])) {
      layout.count = parse_count(cells[0]);
    } else if (numbers >= 3 || (numbers > 0 && !layout.header.empty()) ||
               (numbers == 2 && is_number(cells[0]))) {
      layout.delimiter = layout.header.empty() || delimiter_of(layout.header) == ' '
                             ? delimiter
                             : delimiter_of(layout.header);
      // In the place of a header and as wide as one, it may name an order that is not x, y, z.
      if (layout.header.empty() && delimiter != ' ' && filled > 3 &&
          cells_of(title, delimiter).size() == cells.size()) {
        refuse("its header, ", shown(title),
               ", does not say which columns are x, y and z; rename them");
      }
      lines = before;
      return layout;
    } else if (auto names = names_in(*line, delimiter);
               std::ranges::count_if(names, is_axis) >= 3) {
      layout.names = std::move(names);
      layout.header = *line;
    } else if (filled > 0) {
      title = *line;
    }
  }
  if (layout.header.empty() && layout.count != 0) refuse("no line of it has three numbers");
  return layout;
}

/// Calls `visit(line, cells)` for each point. Returns the sum of the count lines among them.
template <class Visit>
std::int64_t for_each_point(Lines& lines, const Layout& layout, const Visit& visit) {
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
void settle_names(Layout& layout, const Words& first, std::string_view extension,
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
char decimal_mark(Lines lines, const Layout& layout) {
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
  Layout layout = read_preamble(lines);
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
