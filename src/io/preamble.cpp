#include "io/preamble.h"

#include <algorithm>

#include "io/cells.h"
#include "io/fields.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kUnits =
    " m mm cm km ft usft in deg meter meters metre metres foot feet degrees ";
constexpr std::string_view kProse =
    " an and are as at by for from in is my of on the this to with cloud data export exported file "
    "points report scan survey ";

bool is_among(std::string_view list, std::string_view word) {
  return list.find(' ' + lower_case(word) + ' ') != kNone;
}

/// Digits and no letter, as a number has even if it is damaged.
bool is_figure(std::string_view cell) {
  const auto is_letter = [](char c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; };
  return is_number(cell) ||
         (cell.find_first_of("0123456789") != kNone && std::ranges::none_of(cell, is_letter));
}

/// What a spreadsheet leaves in a cell that failed, such as #VALUE! or #N/A, is no comment's mark.
bool is_marked(std::string_view line) {
  line = trimmed(line);
  const std::string_view cell = line.substr(0, line.find_first_of(" \t,;|"));
  const bool failed = is_missing(cell) || cell.ends_with('!') || cell.ends_with('?');
  return line.starts_with("//") || (line.starts_with('#') && (cell.size() < 4 || !failed));
}

/// `line` as a header. A comment's mark is no column; among blanks, nor is a unit or a "Label:".
TextLayout as_header(std::string_view line, char delimiter) {
  TextLayout layout{delimiter, line, {}, {}, {}};
  const std::size_t start = is_marked(line) ? line.find_first_not_of("#/ \t") : 0;
  Words cells = cells_of(line.substr(std::min(start, line.size())), delimiter);
  if (std::ssize(cells) > kMaxFields) refuse("a line has more than ", kMaxFields, " columns");
  if (delimiter == ' ') {
    if (!cells.empty() && cells[0].ends_with(':')) cells.erase(cells.begin());
    std::erase_if(cells, [](std::string_view cell) { return cell.find_first_of("([") == 0; });
  }
  layout.spellings.assign(cells.begin(), cells.end());
  std::vector<std::string>& names = layout.names = usual_names(layout.spellings);
  // Surveyors' X Y H.
  if (std::ranges::count_if(names, is_axis) == 2 && names.size() >= 3 && names[0] == "x" &&
      names[1] == "y" && names[2] == "h") {
    names[2] = layout.spellings[2] = name_by_place(2);
  }
  return layout;
}

/// A header names x, y and z, with one delimiter or another.
std::optional<TextLayout> header_in(std::string_view line) {
  std::string delimiters = delimiters_in(line);
  std::erase(delimiters, ' ');
  for (const char delimiter : delimiters + ' ') {
    TextLayout layout = as_header(line, delimiter);
    if (std::ranges::count_if(layout.names, is_axis) >= 3) return layout;
  }
  return std::nullopt;
}

/// Whether `line` holds only units or dashes where the header has x, y and z, and no number.
bool is_units(std::string_view line, const TextLayout& layout) {
  const Words cells = cells_of(line, layout.delimiter);
  bool units = false;
  for (std::size_t at = 0; at < std::min(cells.size(), layout.names.size()); ++at) {
    const std::string_view cell = cells[at];
    if (!is_axis(layout.names[at]) || cell.empty()) continue;
    units = cell.find_first_of("([") == 0 || cell.find_first_not_of("-=") == kNone ||
            is_among(kUnits, cell);
    if (!units) return false;
  }
  return units && std::ranges::none_of(cells, is_figure);
}

/// Makes a header's delimiter and columns those of its first row.
void match_header(TextLayout& layout, std::string_view row) {
  const char own = layout.delimiter;
  for (const char delimiter : (own == ' ' ? "" : text(own)) + delimiters_in(row)) {
    layout.delimiter = delimiter;
    if (layout.fits(row)) return;
  }
  layout.delimiter = row.find(own) != kNone ? own : delimiter_of(row);
  const std::size_t width = cells_of(row, layout.delimiter).size();
  std::vector<std::string> spellings;
  // R quotes each row's name, and gives that column no name.
  if (layout.header.starts_with('"') && row.starts_with('"') &&
      std::ranges::count(row, '"') < 2 * static_cast<std::int64_t>(width)) {
    spellings.emplace_back();
  }
  // Among blanks, a word in lower case continues a name such as "Scalar field".
  for (std::size_t at = 0; at < layout.names.size(); ++at) {
    const std::string& word = layout.spellings[at];
    if (own == ' ' && at > 0 && width < layout.names.size() && word == lower_case(word) &&
        spellings.back() != lower_case(spellings.back()) && !is_usual(layout.names[at]) &&
        !is_usual(layout.names[at - 1])) {
      spellings.back() += ' ' + word;
    } else {
      spellings.push_back(word);
    }
  }
  if (spellings.size() != width) return;
  layout.names = usual_names(spellings);
  layout.spellings = std::move(spellings);
}

/// Whether `line`, which does not name x, y and z, may name the columns of `width` values.
bool may_be_header(std::string_view line, std::size_t width) {
  const TextLayout title = as_header(line, delimiter_of(line));
  const std::vector<std::string>& cells = title.spellings;
  if (cells.size() < 3 || std::ranges::count_if(cells, is_figure) >= 2) return false;
  const bool as_wide =
      cells.size() == width || (line.starts_with('"') && cells.size() + 1 == width);
  if (title.delimiter != ' ' && (as_wide || line.find(", ") == kNone)) return true;
  bool prose = line.find(": ") != kNone;
  int names = 0;
  for (std::size_t at = 0; at < cells.size(); ++at) {
    const bool plain = is_among(kProse, cells[at]) || is_figure(cells[at]);
    prose |= plain;
    names += !plain &&
             (cells[at].size() <= 2 || cells[at].find('_') != kNone || is_axis(title.names[at]) ||
              is_among(" lat lon long latitude longitude ", title.names[at]));
  }
  return as_wide ? !prose || names >= 2 : names >= (prose ? 3 : 2);
}

/// With no header, checks that each line from `lines` to the first line of numbers is a title. The
/// points begin early at a line that is a point but for its words, where it is then refused.
Lines first_point(Lines lines, const Lines& numbers) {
  const std::string_view point = Lines(numbers).next().value_or("");
  const std::size_t width = cells_of(point, delimiter_of(point)).size();
  for (Lines ahead = lines; lines.number() < numbers.number(); lines = ahead) {
    const std::string_view line = ahead.next().value_or("");
    const Words cells = is_marked(line) ? Words() : cells_of(line, delimiter_of(line));
    const auto figures = std::ranges::count_if(cells, is_figure);
    const bool labelled =
        figures + 1 == std::ssize(cells) && !is_among(kProse, cells[0]) && !cells[0].ends_with(':');
    if (cells.size() == width ? figures >= 2 : figures >= 3 && (labelled || width == 0)) break;
    if (may_be_header(line, width)) {
      ahead.fail("its header, ", shown(line),
                 ", does not say which columns are x, y and z; rename them, or delete the line if "
                 "it is a title");
    }
  }
  return lines;
}

}  // namespace

bool TextLayout::is_as_wide(std::string_view line, const Words& cells) const {
  const std::size_t delimited = delimiter == ' ' ? 0 : std::ranges::count(line, delimiter) + 1;
  return cells.size() <= names.size() && std::max(cells.size(), delimited) >= names.size();
}

bool TextLayout::fits(std::string_view line) const {
  const Words cells = cells_of(line, delimiter);
  for (std::size_t at = 0; at < std::min(cells.size(), names.size()); ++at) {
    if (is_axis(names[at]) && !is_value(cells[at])) return false;
  }
  return is_as_wide(line, cells);
}

bool TextLayout::is_comment(std::string_view line) const {
  if (!is_marked(line)) return false;
  if (header.empty()) return true;
  // The header of a joined file, with its axes in other places.
  if (const auto other = header_in(line); other && other->names.size() == names.size()) {
    const auto axis = [](std::string_view name) { return is_axis(name) ? name : ""; };
    return std::ranges::equal(other->names, names, {}, axis, axis);
  }
  // A row may begin with "#ff0000" or "#12". A comment's mark stands apart, or no number follows.
  const bool apart = words_of(line)[0].find_first_not_of("#/") == kNone;
  return apart ? !fits(line) : std::ranges::none_of(cells_of(line, delimiter), is_number);
}

TextLayout read_preamble(Lines& lines) {
  TextLayout layout;
  std::optional<std::int64_t> count;
  const Lines top = lines;
  for (Lines ahead = lines; const auto line = ahead.next(); lines = ahead) {
    const Words cells = cells_of(*line, delimiter_of(*line));
    const auto first = std::ranges::find_if_not(cells, &std::string_view::empty);
    const auto numbers = std::ranges::count_if(cells, is_number);
    const bool headed = !layout.header.empty();
    const bool settled = headed && (numbers > 0 || (is_marked(*line) && !is_marked(layout.header)));
    if (cells.empty()) continue;
    if (cells.size() == 1 && parse_count(cells[0]) && count.value_or(0) == 0 &&
        !(headed && layout.fits(*line))) {
      count = parse_count(cells[0]);
    } else if (auto header = settled ? std::nullopt : header_in(*line)) {
      layout = std::move(*header);
    } else if (headed) {
      if (layout.is_comment(*line) || is_units(*line, layout)) continue;
      match_header(layout, *line);
      break;
    } else if (!is_marked(*line) && is_value(*first) &&
               (numbers >= 2 || std::ranges::all_of(cells, is_value))) {
      break;
    }
  }
  if (layout.header.empty()) {
    lines = first_point(top, lines);
    const auto line = Lines(lines).next();
    if (!line && count != 0) {
      refuse(
          "no line of it has three numbers in cells of their own; separate them with one of "
          "blanks, tabs, commas, semicolons or bars");
    }
    layout.delimiter = delimiter_of(line.value_or(""));
  }
  layout.count = count;
  return layout;
}

}  // namespace voxact::detail
