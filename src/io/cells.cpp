#include "io/cells.h"

#include <algorithm>
#include <array>
#include <utility>

namespace voxact::detail {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr auto kTypographic =
    std::to_array<std::pair<std::string_view, char>>({{"\xe2\x88\x92", '-'},
                                                      {"\xc2\xa0", ' '},
                                                      {"\xe2\x80\xaf", ' '},
                                                      {"\xe2\x80\x99", '\''},
                                                      {"\xef\xbb\xbf", ' '}});

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string plain;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const int first = static_cast<unsigned char>(bytes[at]);
    const int second = static_cast<unsigned char>(bytes[at + 1]);
    const int code = big_endian ? first << 8 | second : second << 8 | first;
    const bool blank = code == 0xa0 || code == 0x202f;
    plain += code < 128 ? static_cast<char>(code) : code == 0x2212 ? '-' : blank ? ' ' : '?';
  }
  return plain;
}

/// The first `wanted` that is outside quotes.
std::size_t find_bare(std::string_view line, std::string_view wanted) {
  bool quoted = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    quoted ^= line[at] == '"';
    if (!quoted && wanted.find(line[at]) != kNone) return at;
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
  std::string plain;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    plain = from_utf16(bytes, bytes[0] == '\xfe');
  } else {
    plain.reserve(bytes.size());
    while (!bytes.empty()) {
      const auto* const sign =
          static_cast<unsigned char>(bytes[0]) < 128
              ? kTypographic.end()
              : std::ranges::find_if(
                    kTypographic, [&](const auto& pair) { return bytes.starts_with(pair.first); });
      plain += sign == kTypographic.end() ? bytes[0] : sign->second;
      bytes.remove_prefix(sign == kTypographic.end() ? 1 : sign->first.size());
    }
  }
  if (plain.find('\0') != kNone)
    refuse("it is not text: it has a zero byte. If it is UTF-16, save it as UTF-8");
  // DOS marks the end of a file this way.
  if (plain.ends_with('\x1a')) plain.pop_back();
  return plain;
}

char delimiter_of(std::string_view line) {
  for (const char delimiter : {';', '|'}) {
    if (find_bare(line, {&delimiter, 1}) != kNone) return delimiter;
  }
  const Words words = cells_of(line, ' ');
  const auto has_a_bare_comma = [](std::string_view word) {
    return word.starts_with(',') || word.ends_with(',') ||
           (word.find(',') != kNone && !is_number(word));
  };
  if (find_bare(line, ",") != kNone &&
      (words.size() < 3 || std::ranges::any_of(words, has_a_bare_comma))) {
    return ',';
  }
  // Tabs that only line the columns up come in runs, or with blanks between numbers.
  const Words cells = cells_of(line, '\t');
  const auto is_padding = [](std::string_view cell) {
    const Words parts = words_of(cell);
    return parts.size() > 1 && !is_number(cell) && is_number(parts[0]) && is_number(parts[1]);
  };
  const bool runs = trimmed(line).find("\t\t") != kNone;
  return cells.size() < 3 || runs || std::ranges::any_of(cells, is_padding) ? ' ' : '\t';
}

Words cells_of(std::string_view line, char delimiter) {
  Words cells;
  for (std::size_t end = 0; end != kNone; line.remove_prefix(end + 1)) {
    if (delimiter == ' ') line = trimmed(line);
    end = find_bare(line, delimiter == ' ' ? " \t" : std::string_view(&delimiter, 1));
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
