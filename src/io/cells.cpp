#include "io/cells.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>

namespace voxact::detail {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr auto kTypographic = std::to_array<std::pair<std::string_view, char>>({{"\u2212", '-'},
                                                                                {"\u00a0", ' '},
                                                                                {"\u202f", ' '},
                                                                                {"\u2019", '\''},
                                                                                {"\ufeff", ' '},
                                                                                {"\uff08", '('}});

/// The byte-order mark tells iconv the order.
std::string from_utf16(std::string_view bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    refuse("this system's iconv cannot read UTF-16; save it as UTF-8");
  const std::unique_ptr<void, int (*)(iconv_t)> owner(converter, iconv_close);
  std::string utf8(bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = utf8.data();
  std::size_t left = bytes.size();
  std::size_t room = utf8.size();
  iconv(converter, &from, &left, &to, &room);
  if (left != 0) refuse("its UTF-16 is damaged or cut short at byte ", bytes.size() - left);
  utf8.resize(utf8.size() - room);
  return utf8;
}

/// Where the first cell ends. Quotes count only if the cell begins with one, so 12" is a word.
std::size_t cell_end(std::string_view line, char delimiter) {
  const bool quotes =
      line.substr(std::min(line.find_first_not_of(' '), line.size())).starts_with('"');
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
  if (const std::size_t zero = bytes.find('\0'); zero != kNone) {
    Lines lines(bytes.substr(0, zero + 1));
    while (!lines.rest().empty()) lines.next();
    lines.fail("there is a zero byte, which text does not have. If it is UTF-16, save it as UTF-8");
  }
  // DOS marks the end of a file this way.
  if (bytes.ends_with('\x1a')) bytes.remove_suffix(1);
  std::string plain;
  plain.reserve(bytes.size());
  while (!bytes.empty()) {
    const auto begins = [&](const auto& sign) { return bytes.starts_with(sign.first); };
    const auto* const sign = static_cast<unsigned char>(bytes[0]) < 128
                                 ? kTypographic.end()
                                 : std::ranges::find_if(kTypographic, begins);
    plain += sign == kTypographic.end() ? bytes[0] : sign->second;
    bytes.remove_prefix(sign == kTypographic.end() ? 1 : sign->first.size());
    // A no-break space between a digit and three more groups thousands, and parts no columns.
    if (sign != kTypographic.end() && plain.ends_with(' ') && plain.size() > 1 &&
        kDigits.find(plain.end()[-2]) != kNone &&
        std::min(bytes.find_first_not_of(kDigits), bytes.size()) == 3) {
      plain.back() = '\'';
    }
  }
  return plain;
}

std::string delimiters_in(std::string_view line) {
  std::string found = ";|\t ,";
  std::erase_if(found, [&](char delimiter) { return cell_end(line, delimiter) == kNone; });
  // Tabs in runs only line the columns up.
  if (trimmed(line).find("\t\t") != kNone) std::erase(found, '\t');
  return found;
}

char delimiter_of(std::string_view line) {
  char present = ' ';
  for (const char delimiter : delimiters_in(line)) {
    const Words cells = cells_of(line, delimiter);
    if (cells.size() >= 3 && std::ranges::all_of(cells, is_value)) return delimiter;
    if (present == ' ' && (delimiter != '\t' || cells.size() >= 3)) present = delimiter;
  }
  return present;
}

Words cells_of(std::string_view line, char delimiter) {
  Words cells;
  for (std::size_t end = 0; end != kNone; line.remove_prefix(end + 1)) {
    if (delimiter == ' ') line = trimmed(line);
    end = cell_end(line, delimiter);
    std::string_view cell = trimmed(line.substr(0, end));
    if (cell.size() > 1 && (cell[0] == '"' || cell[0] == '\'') && cell.back() == cell[0]) {
      cell = trimmed(cell.substr(1, cell.size() - 2));
    }
    cells.push_back(cell);
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

bool is_missing(std::string_view cell) {
  constexpr auto kMissing =
      std::to_array<std::string_view>({"", "na", "n/a", "#n/a", "null", "none"});
  return std::ranges::count(kMissing, lower_case(cell)) > 0;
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
