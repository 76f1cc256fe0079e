// The Point Cloud Library's format: text, binary, or compressed field by field.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "io/cells.h"
#include "io/formats.h"
#include "io/lines.h"
#include "io/lzf.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

struct Field {
  std::string name;
  Scalar type;
  std::int64_t count;

  /// Red, green and blue lie in the bits of one number, which may be declared a float.
  [[nodiscard]] bool is_colour() const {
    const std::string plain = lower_case(name);
    return (plain == "rgb" || plain == "rgba") && type.bytes == 4 && count == 1;
  }
};

struct Header {
  std::vector<Field> fields;
  std::int64_t points = 0;
  std::int64_t values = 0;  ///< In a point, as is `bytes`.
  std::int64_t bytes = 0;
  std::string_view encoding;
};

std::map<std::string_view, Words> entries_of(Lines& lines) {
  const Words keys = words_of("VERSION FIELDS SIZE TYPE COUNT WIDTH HEIGHT VIEWPOINT POINTS DATA");
  std::map<std::string_view, Words> entries;
  while (!entries.contains("DATA")) {
    const auto line = lines.next();
    if (!line) refuse("it is cut short: the PCD header has no DATA line");
    const Words words = words_of(*line);
    if (words[0].starts_with('#')) continue;
    if (std::ranges::count(keys, words[0]) == 0)
      lines.fail(shown(*line), " does not belong in a PCD header");
    if (!entries.try_emplace(words[0], words.begin() + 1, words.end()).second)
      lines.fail("the header has a second ", words[0], " line");
  }
  return entries;
}

Header header_of(Lines& lines) {
  std::map<std::string_view, Words> entries = entries_of(lines);
  const auto entry = [&](std::string_view key, std::size_t size) -> const Words& {
    const Words& words = entries[key];
    if (words.size() != size)
      refuse("its ", key, " line has ", words.size(), " values, not ", size);
    return words;
  };
  const auto number = [&](std::string_view key, std::size_t at = 0, std::size_t size = 1) {
    const auto value = parse_count(entry(key, size)[at]);
    if (!value) refuse("its ", key, " is ", shown(entries[key][at]));
    return *value;
  };

  Header header;
  const Words& names = entries["FIELDS"];
  for (std::size_t at = 0; at < names.size(); ++at) {
    const std::int64_t count = entries.contains("COUNT") ? number("COUNT", at, names.size()) : 1;
    if (count == 0) continue;
    const auto type = Scalar::of(lower_case(entry("TYPE", names.size())[at])[0],
                                 number("SIZE", at, names.size()));
    if (!type) refuse("its field ", shown(names[at]), " has a TYPE and SIZE that do not exist");
    if (count > kMaxFields - header.values)
      refuse("a point must have 1 to ", kMaxFields, " values");
    header.fields.push_back({std::string(names[at]), *type, count});
    header.values += count;
    header.bytes += count * type->bytes;
  }
  header.encoding = entry("DATA", 1)[0];
  const double height = entries.contains("HEIGHT") ? static_cast<double>(number("HEIGHT")) : 1;
  const double grid =
      height * static_cast<double>(number(entries.contains("WIDTH") ? "WIDTH" : "POINTS"));
  header.points = static_cast<std::int64_t>(std::min(grid, 0x1p62));
  if (entries.contains("POINTS") && number("POINTS") != header.points) {
    refuse("it has ", number("POINTS"), " POINTS, but WIDTH times HEIGHT is ", grid);
  }
  return header;
}

std::uint32_t colour_bits(std::string_view word, Scalar type, const Lines& lines) {
  const double value = typed_value(word, type, lines);
  if (type.kind != 'f') return static_cast<std::uint32_t>(static_cast<std::int64_t>(value));
  // Nine digits tell any two floats apart. Ten that are no float are the packed integer itself.
  const auto single = static_cast<float>(value);
  if (value >= 1e9 && value < 0x1p32 && std::fmod(value, 10) != 0 && single != value) {
    lines.fail("the colour ", shown(word),
               " is an integer that the header's float cannot hold; change its TYPE to U");
  }
  return std::bit_cast<std::uint32_t>(single);
}

/// The points as binary records, so that one reader serves all three encodings.
std::string records_from_text(Header& header, Lines& lines) {
  std::string records;
  const auto append = [&](auto value) {
    records.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  std::int64_t found = 0;
  for (; const auto line = lines.next(); ++found) {
    Words words = words_of(*line);
    // PDAL also takes commas between the values.
    if (line->find(',') != std::string_view::npos &&
        (std::ssize(words) != header.values || words[0].ends_with(','))) {
      words = cells_of(*line, ',');
    }
    if (std::ssize(words) != header.values) {
      lines.fail("there are ", words.size(), " values, but a point has ", header.values);
    }
    auto word = words.begin();
    for (const Field& field : header.fields) {
      if (field.is_colour()) {
        append(colour_bits(*word++, field.type, lines));
      } else {
        for (int i = 0; i < field.count; ++i) append(typed_value(*word++, field.type, lines));
      }
    }
  }
  if (found != header.points)
    refuse("the header says ", header.points, " points, but there are ", found);
  header.bytes = 0;
  for (Field& field : header.fields) {
    if (!field.is_colour()) field.type = {'f', 8};
    header.bytes += field.count * field.type.bytes;
  }
  return records;
}

/// The library writes through a memory map, and leaves up to a page of zeros after the points.
void require_padding(std::string_view rest, std::int64_t points) {
  constexpr std::size_t kLargestPage = 1 << 16;
  const bool zeros = rest.find_first_not_of('\0') == std::string_view::npos;
  if (!(zeros && rest.size() <= kLargestPage) && !is_line_end(rest)) require_end(rest, points);
}

std::string expanded(const Header& header, std::string_view data) {
  constexpr Scalar kSize{'u', 4};
  if (data.size() < 8 || kSize.bits(data.begin()) > data.size() - 8) {
    refuse("it is cut short within its compressed data");
  }
  const auto size = static_cast<std::int64_t>(kSize.bits(&data[4]));
  if (size % header.bytes != 0 || size / header.bytes != header.points) {
    refuse("its data expands to ", size, " bytes, which are not ", header.points, " points of ",
           header.bytes);
  }
  require_padding(data.substr(8 + kSize.bits(data.begin())), header.points);
  return expand_lzf(data.substr(8, kSize.bits(data.begin())), size);
}

std::vector<Column> columns_of(const Header& header, bool by_field) {
  std::vector<Column> columns;
  std::int64_t first = 0;
  for (const Field& field : header.fields) {
    const std::int64_t size = field.count * field.type.bytes;
    const std::int64_t spacing = by_field ? size : header.bytes;
    if (field.is_colour()) {
      int byte = 3;
      for (const char* const name : {"red", "green", "blue"})
        columns.push_back({name, {'u', 1}, first + --byte, spacing});
    } else if (field.name != "_") {
      for (std::int64_t i = 0; i < field.count; ++i) {
        columns.push_back({field.count == 1 ? field.name : text(field.name, '_', i), field.type,
                           first + i * field.type.bytes, spacing});
      }
    }
    first += by_field ? size * header.points : size;
  }
  return columns;
}

}  // namespace

PointCloud parse_pcd(std::string_view bytes) {
  static_assert(std::endian::native == std::endian::little);
  Lines lines(bytes);
  Header header = header_of(lines);
  if (header.fields.empty()) refuse("it has no FIELDS");
  const bool compressed = header.encoding == "binary_compressed";
  std::string made;
  if (header.encoding == "ascii") {
    made = records_from_text(header, lines);
  } else if (compressed) {
    if (header.points > 0 || !lines.rest().empty()) made = expanded(header, lines.rest());
  } else if (header.encoding != "binary") {
    refuse("PCD has no DATA of the kind ", shown(header.encoding));
  }
  const std::string_view data = header.encoding == "binary" ? lines.rest() : made;
  require_padding(after_records(data, header.points, header.bytes), header.points);
  const char* const format = compressed                   ? "compressed PCD"
                             : header.encoding == "ascii" ? "ASCII PCD"
                                                          : "binary PCD";
  return decode(format, data, header.points, columns_of(header, compressed));
}

}  // namespace voxact::detail
