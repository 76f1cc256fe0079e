#include "io/preamble.h"

#include <algorithm>
#include <set>

#include "io/cells.h"
#include "io/fields.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

/// A header's names. A comment's mark, and a unit after a blank, are not columns.
std::vector<std::string> names_in(std::string_view line, char delimiter) {
  if (is_comment(line)) line.remove_prefix(std::min(line.size(), line.find_first_not_of("#/ \t")));
  Words cells = cells_of(line, delimiter);
  if (delimiter == ' ')
    std::erase_if(cells, [](std::string_view cell) { return cell.find_first_of("([") == 0; });
  if (std::ssize(cells) > kMaxFields) refuse("a line has more than ", kMaxFields, " columns");
  return usual_names({cells.begin(), cells.end()});
}

std::int64_t count_filled(const Words& cells) {
  return std::ranges::count_if(cells, [](std::string_view cell) { return !cell.empty(); });
}

/// Whether `title` could be a header for `point` that names another order than x, y, z.
bool may_reorder(std::string_view title, const Words& point, char delimiter, bool is_last) {
  const std::vector<std::string> names = names_in(title, delimiter);
  if (names.size() != point.size()) return false;
  if (is_last && delimiter != ' ' && count_filled(point) > 3) return true;
  bool misplaced = false;
  for (std::int64_t at = 0; at < std::ssize(names); ++at)
    misplaced |= is_axis(names[at]) && names[at] != name_by_place(at);
  // Among blanks, one word such as "north" may be prose.
  const auto is_letter = [](std::string_view word) { return is_axis(lower_case(word)); };
  return misplaced && (delimiter != ' ' || std::ranges::count_if(names, is_axis) > 1 ||
                       std::ranges::any_of(words_of(title), is_letter));
}

/// Lines that begin with a word and hold three numbers. They are titles, unless two lines of one
/// width show that they are points with a label.
class WordedLines {
 public:
  /// Returns whether it is such a line, and may yet be a title.
  bool add(const Words& cells, const Lines& before) {
    const auto first = std::ranges::find_if_not(cells, &std::string_view::empty);
    if (is_number(*first) || is_missing(*first) || !widths_.insert(cells.size()).second)
      return false;
    if (!first_) first_ = before;
    return true;
  }

  /// Where the points begin, if a point of this width follows these lines.
  [[nodiscard]] Lines start(std::size_t width, const Lines& point) const {
    return first_ && widths_.contains(width) ? *first_ : point;
  }
  [[nodiscard]] const std::optional<Lines>& first() const { return first_; }

 private:
  std::optional<Lines> first_;
  std::set<std::size_t> widths_;
};

}  // namespace

bool is_comment(std::string_view line) {
  line = trimmed(line);
  if (!line.starts_with('#')) return line.starts_with("//");
  // What a spreadsheet leaves in a cell that failed, such as #VALUE! or #N/A, stands for a point.
  const std::string_view cell = line.substr(0, line.find_first_of(" \t,;|"));
  return cell.size() < 4 || !(is_missing(cell) || cell.ends_with('!') || cell.ends_with('?'));
}

TextLayout read_preamble(Lines& lines) {
  TextLayout layout;
  std::string_view last_title;
  std::string_view title_with_axis;
  WordedLines worded;
  for (Lines before = lines; const auto line = lines.next(); before = lines) {
    const char delimiter = delimiter_of(*line);
    const Words cells = cells_of(*line, delimiter);
    const auto numbers = is_comment(*line) ? 0 : std::ranges::count_if(cells, is_number);
    if (count_filled(cells) == 1 && parse_count(cells[0])) {
      layout.count = parse_count(cells[0]);
    } else if (numbers > 0 && !layout.header.empty()) {
      const char own = delimiter_of(layout.header);
      layout.delimiter = own == ' ' ? delimiter : own;
      lines = before;
      return layout;
    } else if (numbers >= 3 || (numbers == 2 && is_number(cells[0]))) {
      layout.delimiter = delimiter;
      if (worded.add(cells, before)) continue;
      for (const std::string_view title : {title_with_axis, last_title}) {
        if (may_reorder(title, cells, delimiter, title == last_title)) {
          refuse("its header, ", shown(title),
                 ", does not say which columns are x, y and z; rename them");
        }
      }
      lines = worded.start(cells.size(), before);
      return layout;
    } else if (auto names = names_in(*line, delimiter);
               std::ranges::count_if(names, is_axis) >= 3) {
      layout.names = std::move(names);
      layout.header = *line;
    } else if (count_filled(cells) > 0) {
      last_title = *line;
      if (std::ranges::any_of(names, is_axis)) title_with_axis = *line;
    }
  }
  if (!layout.header.empty() || layout.count == 0) return layout;
  const std::optional<Lines>& only = worded.first();
  if (!only) refuse("no line of it has three numbers");
  lines = *only;
  return layout;
}

}  // namespace voxact::detail
