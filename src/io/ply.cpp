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
  std::string_view name;
  Scalar type;
  std::optional<Scalar> length;  ///< For a list.
};

struct Element {
  std::string_view name;
  std::int64_t count;
  std::vector<Property> properties = {};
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
  if (words.size() == 3) return {words[2], type(words[1]), std::nullopt};
  if (words.size() != 5 || words[1] != "list") lines.fail("a property needs a type and a name");
  if (type(words[2]).kind == 'f') lines.fail("a list's length must be of an integer type");
  return {words[4], type(words[3]), type(words[2])};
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
      header.elements.push_back({words[1], lines.count(words[2])});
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

/// Both readers pass over one element, and add its single values to `values` unless that is null.
void read_text(const Element& element, Lines& lines, std::vector<double>* values) {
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
      } else if (const double value = take(type); values != nullptr) {
        values->push_back(value);
      }
    }
    if (at != words.size())
      lines.fail("there are ", words.size(), " values, but a ", shown(element.name), " has ", at);
  }
}

void read_binary(const Element& element, std::string_view& bytes, std::vector<double>* values) {
  for (std::int64_t item = 0; item < element.count; ++item) {
    const auto take = [&](double count, int size) {
      if (!(count >= 0 && count * size <= static_cast<double>(bytes.size())))
        cut_short(element, item);
      const std::string_view before = bytes;
      bytes.remove_prefix(static_cast<std::size_t>(count) * size);
      return before.begin();
    };
    for (const auto& [name, type, length] : element.properties) {
      const char* const at = take(length ? length->load(take(1, length->bytes)) : 1, type.bytes);
      if (values != nullptr && !length) values->push_back(type.load(at));
    }
  }
}

}  // namespace

PointCloud parse_ply(std::string_view bytes) {
  Lines lines(bytes);
  const Header header = header_of(lines);
  const bool ascii = header.encoding == "ascii";
  if (!ascii && header.encoding != "binary_little_endian" &&
      header.encoding != "binary_big_endian") {
    refuse("PLY has no format ", shown(header.encoding));
  }
  if (const auto count = std::ranges::count(header.elements, "vertex", &Element::name); count != 1)
    refuse("it has ", count == 0 ? "no" : "more than one", " vertex element");
  PointCloud cloud{ascii ? "ASCII PLY" : "binary PLY", {}, {}};
  std::string_view data = lines.rest();
  for (const Element& element : header.elements) {
    if (element.properties.empty()) continue;
    std::vector<double>* const values = element.name == "vertex" ? &cloud.values : nullptr;
    ascii ? read_text(element, lines, values) : read_binary(element, data, values);
    for (const Property& property : element.properties) {
      if (values != nullptr && !property.length) cloud.fields.emplace_back(property.name);
    }
  }
  if (ascii && lines.next()) {
    lines.fail("there are more lines than the header's ", cloud.points(),
               " points and its other elements; correct its counts");
  }
  if (!ascii && !is_line_end(data)) require_end(data, cloud.points());
  return cloud;
}

}  // namespace voxact::detail
