#include "io/lines.h"

#include <algorithm>
#include <charconv>
#include <memory>

namespace voxact::detail {
namespace {

bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }

template <class T>
std::optional<T> parse(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  T value = {};
  const char* const end = std::to_address(word.end());
  const auto [stop, error] = std::from_chars(std::to_address(word.begin()), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

}  // namespace

std::optional<std::string_view> Lines::next(std::string_view blanks) {
  while (!rest_.empty()) {
    const auto* const end =
        std::ranges::find_if(rest_, [](char c) { return c == '\n' || c == '\r'; });
    const std::string_view line(rest_.begin(), end);
    rest_.remove_prefix(line.size());
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : rest_.empty() ? 0 : 1);
    ++number_;
    if (line.find_first_not_of(blanks) != std::string_view::npos) return line;
  }
  return std::nullopt;
}

double Lines::real(std::string_view word) const {
  const auto value = parse_real(word);
  if (!value) fail(shown(word), " is not a number");
  return *value;
}

std::int64_t Lines::count(std::string_view word) const {
  const auto value = parse_count(word);
  if (!value) fail(shown(word), " is not a count");
  return *value;
}

std::string_view trimmed(std::string_view word) {
  while (!word.empty() && is_blank(word.front())) word.remove_prefix(1);
  while (!word.empty() && is_blank(word.back())) word.remove_suffix(1);
  return word;
}

std::string lower_case(std::string_view word) {
  std::string result(word);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

Words words_of(std::string_view line) {
  Words words;
  while (!(line = trimmed(line)).empty()) {
    words.emplace_back(line.begin(), std::ranges::find_if(line, is_blank));
    line.remove_prefix(words.back().size());
  }
  return words;
}

std::string shown(std::string_view word) {
  constexpr std::size_t kLongest = 60;
  std::string result(word.substr(0, kLongest));
  std::ranges::replace_if(result, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return '"' + result + (word.size() > kLongest ? "...\"" : "\"");
}

std::optional<double> parse_real(std::string_view word) { return parse<double>(word); }

std::optional<std::int64_t> parse_count(std::string_view word) {
  const auto value = parse<std::int64_t>(word);
  return value >= 0 ? value : std::nullopt;
}

}  // namespace voxact::detail
