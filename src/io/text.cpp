// A point to a line, after any titles, a count and a header. docs/clouds.md states the rules.
#include <algorithm>
#include <cctype>
#include <cmath>

#include "io/cells.h"
#include "io/fields.h"
#include "io/formats.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

constexpr std::string_view kDelimiters = ";|\t, ";

struct Table {
  char delimiter = ' ';
  std::string_view header;  ///< Its line, or empty.
  std::vector<std::string> spellings;
  std::vector<std::string> names;  ///< The usual ones; empty for a column that is left out.
  std::optional<std::int64_t> count = {};

  /// Whether `line` has a cell for each column. Missing values at its end leave their delimiters.
  [[nodiscard]] bool is_as_wide(std::string_view line, const Words& cells) const {
    const std::size_t delimited = delimiter == ' ' ? 0 : std::ranges::count(line, delimiter) + 1;
    return cells.size() <= names.size() && std::max(cells.size(), delimited) >= names.size();
  }

  /// Whether `line` is as wide, and the cell of each axis passes `test`.
  [[nodiscard]] bool fits(std::string_view line, bool (*test)(std::string_view) = is_value) const {
    const Words cells = cells_of(line, delimiter);
    for (std::size_t at = 0; at < names.size(); ++at) {
      if (is_axis(names[at]) && !test(at < cells.size() ? cells[at] : "")) return false;
    }
    return is_as_wide(line, cells);
  }
};

bool is_word(std::string_view cell) {
  const auto is_letter = [](unsigned char c) { return c > '~' || std::isalpha(c) != 0; };
  return !is_number(cell) && std::ranges::any_of(cell, is_letter);
}

bool is_unit(std::string_view cell) {
  return (cell.find_first_of("([") == 0 && is_word(cell)) ||
         std::ranges::count(words_of("m mm cm km ft deg meters metres feet"), lower_case(cell)) > 0;
}

bool is_marked(std::string_view line) {
  return trimmed(line).starts_with('#') || trimmed(line).starts_with("//");
}

/// Whether a comment's mark stands apart, as it does not in "#ff0000" or "#VALUE!".
bool is_remark(std::string_view line) {
  return is_marked(line) && words_of(line)[0].find_first_not_of("#/") == kNone;
}

/// `line` as a header. A comment's mark is no column; among blanks, nor is a unit or a "Label:".
Table as_header(std::string_view line, char delimiter) {
  const std::size_t start = is_marked(line) ? line.find_first_not_of("#/ \t") : 0;
  Words cells = cells_of(line.substr(std::min(start, line.size())), delimiter);
  if (std::ssize(cells) > kMaxFields) refuse("a line has more than ", kMaxFields, " columns");
  if (delimiter == ' ') {
    const auto label = std::ranges::find_if(cells, [](auto cell) { return cell.ends_with(':'); });
    if (label != cells.end() && label - cells.begin() < 2) cells.erase(cells.begin(), label + 1);
    std::erase_if(cells, [](std::string_view cell) { return cell.find_first_of("([") == 0; });
  }
  std::vector<std::string> spellings(cells.begin(), cells.end());
  return {delimiter, line, spellings, usual_names(spellings)};
}

std::optional<Table> header_in(std::string_view line) {
  for (const char delimiter : kDelimiters) {
    Table table = as_header(line, delimiter);
    if (std::ranges::count_if(table.names, is_axis) >= 3) return table;
  }
  return std::nullopt;
}

/// Whether `line`, which does not name x, y and z, could name `width` columns.
bool may_be_header(const Table& line, std::int64_t width) {
  const auto count = [&](auto test) { return std::ranges::count_if(line.spellings, test); };
  const auto is_short = [](std::string_view name) { return name.size() == 1 && is_word(name); };
  const auto words = count(is_word);
  const auto lower = count([](const auto& word) { return word[0] >= 'a' && word[0] <= 'z'; });
  const auto size = std::ssize(line.names);
  // A name may have a blank in it, and a column of row numbers may have no name.
  return words >= 3 && (line.delimiter != ' ' || std::abs(size - width) <= (width > 3 ? 1 : 0) ||
                        (words == size && lower == 0) || (lower == size && size < width) ||
                        std::ranges::count_if(line.names, is_short) >= 2);
}

bool is_comment(std::string_view line, const Table& table) {
  if (trimmed(line) == trimmed(table.header)) return true;
  if (!is_marked(line)) return false;
  const auto other = header_in(line);
  if (other && other->names.size() == table.names.size()) return false;
  if (is_remark(line)) return !table.fits(line);
  const Words cells = cells_of(line, table.delimiter);
  return !table.is_as_wide(line, cells) && std::ranges::count_if(cells, is_number) < 2;
}

/// Makes a header's delimiter and columns those of its first row.
void match_header(Table& table, std::string_view row) {
  if (table.fits(row)) return;
  if (std::isblank(table.delimiter) != 0 || row.find(table.delimiter) == kNone)
    table.delimiter = delimiter_of(row);
  const std::int64_t width = std::ssize(cells_of(row, table.delimiter));
  std::vector<std::string> spellings = table.spellings;
  if (table.delimiter == ' ') std::erase(spellings, "");
  // R quotes each row's name, and gives that column no name.
  if (table.header[0] == '"' && row[0] == '"' && std::ranges::count(row, '"') < 2 * width) {
    spellings.emplace(spellings.begin());
  } else if (const auto at = std::ranges::find(spellings, "Scalar"); spellings.end() - at > 1) {
    *at += ' ' + at[1];  // CloudCompare's "Scalar field".
    spellings.erase(at + 1);
  }
  if (std::ssize(spellings) == width) table.names = usual_names(table.spellings = spellings);
}

/// Leaves `lines` before the first point of a file with no header, and returns that line. It is
/// `numbers`, or a damaged point above it, which is refused in its turn.
std::string_view pass_titles(Lines& lines, std::string_view numbers) {
  const auto width = std::ssize(cells_of(numbers, delimiter_of(numbers)));
  for (Lines ahead = lines; const auto line = ahead.next(" ");) {
    if (line->data() == numbers.data()) return numbers;
    for (const char delimiter : kDelimiters) {
      if (width > 0 && may_be_header(as_header(*line, delimiter), width))
        ahead.fail("its header, ", shown(*line), ", does not say which columns are x, y and z; ",
                   "rename them, or delete the line if it is a title");
    }
    const Words cells = cells_of(*line, delimiter_of(*line));
    const auto size = std::ssize(cells);
    if (size >= 3 && !is_remark(*line) && !cells[0].ends_with(':') &&
        (size == width || std::ranges::count_if(cells, is_number) >= std::max(3L, size - 1)))
      return *line;
    if (size > 0 || lines.number() > 0) lines = ahead;
  }
  refuse("no line of it has three numbers; with columns of words, add a header that names x, y, z");
}

/// Names the columns of a file with no header.
void name_columns(Table& table, Lines& lines, std::string_view numbers, std::string_view kind) {
  const auto point = numbers.empty() && table.count == 0 ? "0 0 0" : pass_titles(lines, numbers);
  table.delimiter = delimiter_of(point);
  const Words cells = cells_of(point, table.delimiter);
  auto margin = std::ranges::find_if_not(cells, &std::string_view::empty) - cells.begin();
  if (point.starts_with("\"1\"") && point.rfind('"') == 2) margin = 1;  // R's row names.
  const std::int64_t width = std::ssize(cells) - margin;
  if (width < 3 || std::ssize(cells) > kMaxFields)
    refuse("there are ", width, " values in ", shown(point), ", but a point has 3 to ", kMaxFields);
  Words known;
  if (width == 6 && (kind == ".pts" || kind == ".xyzrgb")) known = {"red", "green", "blue"};
  if (width == 6 && kind == ".xyzn") known = {"nx", "ny", "nz"};
  if ((width == 4 || width == 7) && kind == ".pts") known = {"intensity", "red", "green", "blue"};
  table.names.assign(margin, "");
  bool numbered = !table.count && (table.delimiter != ' ' || lines.rest().find('.') != kNone);
  for (std::int64_t at = 0; at < width; ++at) {
    table.names.push_back(at < 3 || known.empty() ? name_by_place(at) : text(known[at - 3]));
    numbered &= cells[margin + at] == std::to_string(at);
  }
  if (numbered)
    refuse("0, 1, 2 may be a point or the columns' numbers; write a header that names x, y and z ",
           "above the point, or in place of the numbers");
  table.spellings = table.names;
}

/// Reads up to the first point, and leaves `lines` before it.
Table read_preamble(Lines& lines, std::string_view extension) {
  Table table;
  Lines ahead = lines;
  auto line = ahead.next();
  for (; line; line = ahead.next()) {
    Words cells = cells_of(*line, delimiter_of(*line));
    std::erase(cells, "");
    const auto numbers = std::ranges::count_if(cells, is_number);
    const bool headed = !table.header.empty();
    const bool settled = headed && (numbers > 0 || (is_marked(*line) && !is_marked(table.header)));
    if (parse_count(trimmed(*line)) && table.count <= 0 && !(headed && table.fits(*line))) {
      table.count = parse_count(trimmed(*line));
    } else if (auto header = settled ? std::nullopt : header_in(*line)) {
      header->count = table.count;
      table = *header;
    } else if (headed) {
      if (!is_comment(*line, table) && (numbers > 0 || !table.fits(*line, is_unit))) break;
    } else if (!cells.empty() && is_value(cells[0]) &&
               (numbers >= 2 || std::ranges::all_of(cells, is_value))) {
      break;
    }
    if (!table.header.empty()) lines = ahead;
  }
  if (table.header.empty()) name_columns(table, lines, line.value_or(""), extension);
  if (!table.header.empty() && line) match_header(table, *line);
  return table;
}

/// Leaves out each column of words under a header, and returns the decimal mark. The first value
/// that can be read in only one way settles that for the file.
char survey(Lines lines, Table& table) {
  std::optional<char> mark;
  std::string unclear;
  std::vector<bool> begun(table.names.size(), table.header.empty());
  while (const auto line = lines.next()) {
    const Words cells = cells_of(*line, table.delimiter);
    if (!table.is_as_wide(*line, cells) || is_comment(*line, table)) continue;
    for (std::size_t at = 0; at < cells.size(); ++at) {
      std::string& name = table.names[at];
      if (!begun[at] && !is_value(cells[at]) && !is_usual(name)) name.clear();
      begun[at] = begun[at] || !is_missing(cells[at]);
      if (mark || name.empty()) continue;
      const bool point = number_in(cells[at], '.').has_value();
      if (point != number_in(cells[at], ',').has_value()) mark = point ? '.' : ',';
      if (point && unclear.empty() && cells[at].find(',') != kNone)
        unclear = text("line ", lines.number(), ": ", shown(cells[at]));
    }
  }
  if (!mark && !unclear.empty() && table.delimiter != ';')
    refuse(unclear, " may have a decimal comma or a thousands separator; save it with decimal ",
           "points, or with semicolons between the values");
  return mark.value_or(unclear.empty() ? '.' : ',');
}

void add_point(Words cells, const Table& table, char decimal, const Lines& lines, PointCloud& to) {
  cells.resize(table.names.size());
  for (std::size_t at = 0; at < cells.size(); ++at) {
    const std::string_view cell = cells[at];
    if (table.names[at].empty()) {
      if (table.header.empty() && !cell.empty())
        lines.fail("column ", at + 1, " begins empty or with a row's name; add a header");
      if (std::ranges::count(Words{"total", "grand total", "sum", "summe"}, lower_case(cell)) > 0)
        lines.fail(shown(cell), " marks a row of sums, which is no point; delete the line");
      continue;
    }
    const auto value = number_in(cell, decimal);
    if (!value && is_number(cell))
      lines.fail(shown(cell), " has another decimal mark than the values before it");
    if (!value && !is_missing(cell))
      lines.fail(shown(cell), " is not a number; correct it or delete the line. A column of ",
                 "words needs a header that names x, y and z");
    to.values.push_back(value.value_or(NAN));
  }
}

}  // namespace

PointCloud parse_text(std::string_view bytes, std::string_view extension) {
  const std::string plain = plain_text(bytes);
  Lines lines(plain);
  Table table = read_preamble(lines, extension);
  const char decimal = survey(lines, table);
  PointCloud cloud{"text", {}, {}};
  for (std::size_t at = 0; at < table.names.size(); ++at) {
    if (!table.names[at].empty()) cloud.fields.push_back(table.spellings[at]);
  }
  std::int64_t earlier = 0;  // The points of earlier scans.
  const auto check_count = [&] {
    if (const auto found = cloud.points() - earlier; found != table.count.value_or(found))
      refuse("its count line says ", *table.count, " points, but there are ", found);
    earlier = cloud.points();
  };
  for (std::optional<Lines> empty_row; const auto line = lines.next(" ");) {
    const Words cells = cells_of(*line, table.delimiter);
    const bool as_wide = table.is_as_wide(*line, cells);
    if (cells.empty() && (as_wide || trimmed(*line).empty())) {
      if (as_wide && !empty_row) empty_row = lines;
    } else if (table.count && !as_wide && parse_count(trimmed(*line))) {
      check_count();
      table.count = parse_count(trimmed(*line));
    } else if (!is_comment(*line, table)) {
      if (as_wide && cells.back().starts_with('"') && std::ranges::count(*line, '"') % 2 != 0)
        lines.fail("a quote is not closed; close it, or take the line break out of its cell");
      if (is_remark(*line))
        lines.fail("this may be a comment or a point; delete the line, or its mark");
      if (!as_wide)
        lines.fail("there are ", cells.size(), " values, but the ",
                   table.header.empty() ? "first point" : "header", " has ", table.names.size(),
                   "; give each column one name and each point one line");
      if (empty_row)
        empty_row->fail("this empty row may be a missing point; write NaN in it, or delete it");
      add_point(cells, table, decimal, lines, cloud);
    }
  }
  check_count();
  return cloud;
}

}  // namespace voxact::detail
