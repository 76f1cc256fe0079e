#include "io/cells.h"

#include <algorithm>
#include <array>
#include <utility>

#include "io/utf16.h"

namespace voxact::detail {
namespace {

constexpr auto kSigns = std::to_array<std::pair<std::string_view, char>>(
    {{"\u2212", '-'}, {"\u2019", '\''}, {"\u202f", ' '}, {"\u00a0", ' '}, {"\ufeff", ' '}});

/// Where the first cell ends. Quotes count only if the cell begins with one, so 12" is a word.
std::size_t cell_end(std::string_view line, char delimiter) {
  const bool quotes = trimmed(line).starts_with('"');
  bool quoted = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    quoted ^= quotes && line[at] == '"';
    if (!quoted && (line[at] == delimiter || (delimiter == ' ' && line[at] == '\t'))) return at;
  }
  return kNone;
}

/// Whether it is 1 to 3 digits, the first not 0, and then threes that each follow one mark.
bool is_grouped(std::string_view whole, char mark) {
  if (whole.starts_with('-') || whole.starts_with('+')) whole.remove_prefix(1);
  if (whole.size() % 4 == 0 || whole.starts_with('0')) return false;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    if ((whole[at] == mark) != ((whole.size() - at) % 4 == 0)) return false;
  }
  return true;
}

}  // namespace

std::string plain_text(std::string_view bytes) {
  const bool wide = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  const std::string utf8 = wide ? from_utf16(bytes) : "";
  if (wide) bytes = utf8;
  if (const std::size_t zero = bytes.find('\0'); zero != kNone)
    refuse("line ", std::ranges::count(bytes.substr(0, zero), '\n') + 1,
           ": there is a zero byte, which text does not have. If it is UTF-16, save it as UTF-8");
  std::string plain;
  while (!bytes.empty()) {
    const auto begins = [&](const auto& sign) { return bytes.starts_with(sign.first); };
    const auto* const sign = std::ranges::find_if(kSigns, begins);
    // After a digit, a no-break space groups thousands and parts no columns.
    const bool digit = !plain.empty() && plain.back() >= '0' && plain.back() <= '9';
    plain += sign == kSigns.end() ? bytes[0] : digit && sign->second == ' ' ? '\'' : sign->second;
    bytes.remove_prefix(sign == kSigns.end() ? 1 : sign->first.size());
  }
  return plain;
}

char delimiter_of(std::string_view line) {
  char present = ' ';
  for (const char delimiter : {';', '|', '\t', ' ', ','}) {
    const Words cells = cells_of(line, delimiter);
    // Tabs in runs or among blanks only line the columns up.
    if (delimiter == '\t' && (cells.size() < 3 || trimmed(line).find("\t\t") != kNone)) continue;
    if (cells.size() >= 3 && std::ranges::all_of(cells, is_value)) return delimiter;
    if (present == ' ' && cell_end(line, delimiter) != kNone) present = delimiter;
  }
  return present;
}

Words cells_of(std::string_view line, char delimiter) {
  Words cells;
  for (std::size_t end = 0; end != kNone; line.remove_prefix(end + 1)) {
    if (delimiter == ' ') line = trimmed(line);
    end = cell_end(line, delimiter);
    std::string_view cell = trimmed(line.substr(0, end));
    if (cell.size() > 1 && cell[0] == '"' && cell.back() == '"')
      cell = trimmed(cell.substr(1, cell.size() - 2));
    cells.push_back(cell);
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

bool is_missing(std::string_view cell) {
  return std::ranges::count(Words{"", "na", "n/a", "#n/a", "null", "none"}, lower_case(cell)) > 0;
}

std::optional<double> number_in(std::string_view cell, char decimal) {
  if (cell.starts_with(',') || cell.ends_with(',')) return std::nullopt;
  const std::size_t group = cell.find_first_of(decimal == '.' ? ", '" : ". '");
  if (group == kNone && decimal == '.') return parse_real(cell);
  std::string plain(cell);
  if (group != kNone) {
    const std::size_t end = cell.find(decimal);
    if (cell.rfind(cell[group]) > end || !is_grouped(cell.substr(0, end), cell[group]))
      return std::nullopt;
    std::erase(plain, cell[group]);
  }
  std::ranges::replace(plain, decimal, '.');
  return parse_real(plain);
}

}  // namespace voxact::detail
