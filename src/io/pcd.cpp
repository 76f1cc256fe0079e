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

struct Declared {
  std::string name;
  Scalar type;
  std::int64_t count;
  std::optional<Scalar> fits = std::nullopt;  ///< As in `Field`.

  /// Red, green and blue lie in the bits of one number, which may be declared a float.
  [[nodiscard]] bool is_colour() const {
    const std::string plain = lower_case(name);
    return (plain == "rgb" || plain == "rgba") && type.bytes == 4 && count == 1;
  }
};

struct Header {
  std::vector<Declared> fields;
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
    for (const Declared& field : header.fields) {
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
  for (Declared& field : header.fields) {
    if (field.type.kind != 'f') field.fits = field.type;
    if (!field.is_colour()) field.type = {'f', 8};
    header.bytes += field.count * field.type.bytes;
  }
  return records;
}

/// The library writes through a memory map, and leaves up to a page of zeros after the points.
void require_padding(const Bytes& rest, std::int64_t points) {
  constexpr std::int64_t kLargestPage = 1 << 16;
  if (!is_padding(rest, kLargestPage) && !is_line_end(rest)) require_end(rest, points);
}

std::string expanded(const Header& header, const Bytes& data) {
  const std::string sizes = data.read(0, 8);
  if (sizes.size() < 8 || number_at<std::uint32_t>(sizes, 0) > data.size() - 8) {
    refuse("it is cut short within its compressed data");
  }
  const std::int64_t packed = number_at<std::uint32_t>(sizes, 0);
  const std::int64_t size = number_at<std::uint32_t>(sizes, 4);
  if (size % header.bytes != 0 || size / header.bytes != header.points) {
    refuse("its data expands to ", size, " bytes, which are not ", header.points, " points of ",
           header.bytes);
  }
  require_padding(data.part(8 + packed), header.points);
  return expand_lzf(data.read(8, packed), size);
}

Layout layout_of(const Header& header) {
  Layout layout;
  for (const Declared& field : header.fields) {
    if (field.is_colour()) {
      int byte = 3;
      for (const char* const name : {"red", "green", "blue"})
        layout.fields.push_back({name, {'u', 1}, layout.size + --byte});
    }
    if (field.is_colour() || field.name == "_") {
      layout.size += field.count * field.type.bytes;
      continue;
    }
    for (std::int64_t i = 0; i < field.count; ++i)
      layout.add(field.count == 1 ? field.name : text(field.name, '_', i), field.type).fits =
          field.fits;
  }
  return layout;
}

}  // namespace

Source open_pcd(const Bytes& bytes) {
  const std::string start = bytes.read(0, kLongestHeader);
  Lines lines(start);
  Header header = header_of(lines);
  if (header.fields.empty()) refuse("it has no FIELDS");
  const Bytes data = bytes.part(std::ssize(start) - std::ssize(lines.rest()));
  if (header.encoding == "binary") {
    require_padding(after_records(data, header.points, header.bytes), header.points);
    return in_rows("binary PCD", layout_of(header), header.points, data);
  }
  if (header.encoding == "ascii") {
    const std::string rest = data.read();
    Lines rows(rest, lines.number());
    const Bytes records(records_from_text(header, rows));
    return in_rows("ASCII PCD", layout_of(header), header.points, records);
  }
  if (header.encoding != "binary_compressed")
    refuse("PCD has no DATA of the kind ", shown(header.encoding));
  const Bytes columns(header.points > 0 || data.size() > 0 ? expanded(header, data) : "");
  std::vector<std::int64_t> widths;
  widths.reserve(header.fields.size());
  for (const Declared& field : header.fields) widths.push_back(field.count * field.type.bytes);
  return in_columns("compressed PCD", layout_of(header), header.points, columns, widths);
}

}  // namespace voxact::detail
