// PLY, as text or binary. Every element is checked; the vertices' single values are kept.
#include <algorithm>
#include <array>
#include <utility>

#include "io/formats.h"
#include "io/lines.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

struct Property {
  std::string name;
  Scalar type;
  std::optional<Scalar> length;  ///< For a list.
};

struct Element {
  std::string name;
  std::int64_t count;
  std::vector<Property> properties = {};

  [[nodiscard]] bool has_lists() const {
    return std::ranges::any_of(properties,
                               [](const Property& one) { return one.length.has_value(); });
  }
};

struct Header {
  std::string_view encoding;
  std::vector<Element> elements;
};

constexpr auto kTypes =
    std::to_array<std::pair<std::string_view, Scalar>>({{"char int8", {'i', 1}},
                                                        {"uchar uint8 bool", {'u', 1}},
                                                        {"short int16", {'i', 2}},
                                                        {"ushort uint16", {'u', 2}},
                                                        {"int int32", {'i', 4}},
                                                        {"uint uint32", {'u', 4}},
                                                        {"int64", {'i', 8}},
                                                        {"uint64", {'u', 8}},
                                                        {"half float16", {'f', 2}},
                                                        {"float float32", {'f', 4}},
                                                        {"double float64", {'f', 8}}});

Property property_of(const Words& words, bool big_endian, const Lines& lines) {
  const auto type = [&](std::string_view name) {
    for (const auto& [names, scalar] : kTypes) {
      for (const std::string_view known : words_of(names)) {
        if (name == known) return Scalar{scalar.kind, scalar.bytes, big_endian};
      }
    }
    lines.fail("PLY has no type ", shown(name));
  };
  if (words.size() == 3) return {std::string(words[2]), type(words[1]), std::nullopt};
  if (words.size() != 5 || words[1] != "list") lines.fail("a property needs a type and a name");
  if (type(words[2]).kind == 'f') lines.fail("a list's length must be of an integer type");
  return {std::string(words[4]), type(words[3]), type(words[2])};
}

Header header_of(Lines& lines) {
  Header header;
  lines.next();
  while (const auto line = lines.next()) {
    const Words words = words_of(*line);
    if (words[0] == "end_header") return header;
    if (words[0] == "format" && words.size() == 3 && header.elements.empty()) {
      header.encoding = words[1];
    } else if (words[0] == "element" && words.size() == 3) {
      header.elements.push_back({std::string(words[1]), lines.count(words[2])});
    } else if (words[0] == "property" && !header.elements.empty()) {
      std::vector<Property>& properties = header.elements.back().properties;
      if (std::ssize(properties) == kMaxFields)
        lines.fail("the limit is ", kMaxFields, " properties");
      properties.push_back(property_of(words, header.encoding == "binary_big_endian", lines));
    } else if (words[0] != "comment" && words[0] != "obj_info") {
      lines.fail(shown(*line), " does not belong in a PLY header");
    }
  }
  refuse("it is cut short: the PLY header has no end_header");
}

[[noreturn]] void cut_short(const Element& element, std::int64_t found) {
  refuse("it is cut short: the header says ", element.count, " of ", shown(element.name),
         ", but there are ", found);
}

/// Passes over one element, and adds its single values to `records` as float64 unless that is null.
void read_text(const Element& element, Lines& lines, std::string* records) {
  for (std::int64_t item = 0; item < element.count; ++item) {
    const auto line = lines.next();
    if (!line) cut_short(element, item);
    const Words words = words_of(*line);
    std::size_t at = 0;
    const auto take = [&](Scalar type) {
      if (at == words.size()) lines.fail("there are too few values for a ", shown(element.name));
      return typed_value(words[at++], type, lines);
    };
    for (const Property& property : element.properties) {
      const Scalar type = property.type;
      if (const std::optional<Scalar> length = property.length) {
        const double count = take({'f', 8});
        const std::size_t first = at;
        while (static_cast<double>(at - first) < count) take(type);
        if (typed_value(words[first - 1], *length, lines) < 0)
          lines.fail("a list has ", count, " values");
      } else if (const double value = take(type); records != nullptr) {
        set_number<double>(*records, records->size(), value);
      }
    }
    if (at != words.size())
      lines.fail("there are ", words.size(), " values, but a ", shown(element.name), " has ", at);
  }
}

/// Passes over one item, and adds its single values to `records` unless that is null.
void read_binary(const Element& element, std::int64_t item, Cursor& cursor, std::string* records) {
  const auto room_for = [&](double count, int size) {
    if (!(count >= 0 && count * size <= static_cast<double>(cursor.left())))
      cut_short(element, item);
    return static_cast<std::int64_t>(count) * size;
  };
  for (const auto& [name, type, length] : element.properties) {
    if (length) {
      cursor.skip(
          room_for(length->load(cursor.take(room_for(1, length->bytes)).begin()), type.bytes));
    } else if (const std::string_view value = cursor.take(room_for(1, type.bytes));
               records != nullptr) {
      *records += value;
    }
  }
}

/// Of the single values. Text is held as float64, which keeps all of a float's digits.
Layout layout_of(const Element& element, bool ascii) {
  Layout layout;
  for (const auto& [name, type, length] : element.properties) {
    if (length) continue;
    Field& field = layout.add(name, ascii ? Scalar{'f', 8} : type);
    if (ascii && type.kind != 'f') field.fits = type;
  }
  return layout;
}

void skip_binary(const Element& element, Cursor& cursor) {
  if (element.has_lists()) {
    for (std::int64_t item = 0; item < element.count; ++item)
      read_binary(element, item, cursor, nullptr);
  } else if (const std::int64_t size = layout_of(element, false).size; size > 0) {
    if (element.count > cursor.left() / size) cut_short(element, cursor.left() / size);
    cursor.skip(element.count * size);
  }
}

/// Vertices with lists differ in size, so they can only be read in turn.
Records uneven_records(const Element& vertices, const Bytes& data) {
  return [vertices, data, cursor = Cursor(data), next = std::int64_t{0}](
             std::int64_t first, std::int64_t count) mutable {
    if (first < next) {
      cursor = Cursor(data);
      next = 0;
    }
    std::string records;
    for (; next < first + count; ++next)
      read_binary(vertices, next, cursor, next < first ? nullptr : &records);
    return records;
  };
}

Source from_binary(const Header& header, const Element& vertices, const Bytes& data) {
  Cursor cursor(data);
  Bytes points;
  for (const Element& element : header.elements) {
    if (&element == &vertices) points = cursor.rest();
    skip_binary(element, cursor);
  }
  if (!is_line_end(cursor.rest())) require_end(cursor.rest(), vertices.count);
  Source source = in_rows("binary PLY", layout_of(vertices, false), vertices.count, points);
  if (vertices.has_lists())
    source.open = [vertices, points] { return uneven_records(vertices, points); };
  return source;
}

Source from_text(const Header& header, const Element& vertices, Lines lines) {
  std::string records;
  for (const Element& element : header.elements) {
    if (!element.properties.empty())
      read_text(element, lines, &element == &vertices ? &records : nullptr);
  }
  if (lines.next()) {
    lines.fail("there are more lines than the header's ", vertices.count,
               " points and its other elements; correct its counts");
  }
  return in_rows("ASCII PLY", layout_of(vertices, true), vertices.count, Bytes(std::move(records)));
}

}  // namespace

Source open_ply(const Bytes& bytes) {
  const std::string start = bytes.read(0, kLongestHeader);
  Lines lines(start);
  const Header header = header_of(lines);
  const bool ascii = header.encoding == "ascii";
  if (!ascii && header.encoding != "binary_little_endian" &&
      header.encoding != "binary_big_endian") {
    refuse("PLY has no format ", shown(header.encoding));
  }
  if (const auto count = std::ranges::count(header.elements, "vertex", &Element::name); count != 1)
    refuse("it has ", count == 0 ? "no" : "more than one", " vertex element");
  const Element& vertices = *std::ranges::find(header.elements, "vertex", &Element::name);
  const Bytes data = bytes.part(std::ssize(start) - std::ssize(lines.rest()));
  return ascii ? from_text(header, vertices, Lines(data.read(), lines.number()))
               : from_binary(header, vertices, data);
}

}  // namespace voxact::detail
