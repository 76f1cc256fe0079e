#include "io/source.h"

#include <algorithm>
#include <utility>

#include "io/fields.h"

namespace voxact::detail {

Field& Layout::add(std::string name, Scalar type) {
  fields.push_back({std::move(name), type, size});
  size += type.bytes;
  return fields.back();
}

std::int64_t Source::block() const {
  return 1 + kBlockBytes / std::max(layout.size, 8 * std::ssize(layout.fields));
}

Source in_rows(std::string format, Layout layout, std::int64_t points, const Bytes& data) {
  const auto records = [data, size = layout.size](std::int64_t first, std::int64_t count) {
    return data.read(first * size, count * size);
  };
  return {std::move(format), std::move(layout), points, [records] { return Records(records); },
          data.held()};
}

Source in_columns(std::string format, Layout layout, std::int64_t points, const Bytes& data,
                  const std::vector<std::int64_t>& widths) {
  const auto records = [=, size = layout.size](std::int64_t first, std::int64_t count) {
    std::string joined(count * size, '\0');
    std::int64_t at = 0;
    for (const std::int64_t width : widths) {
      const std::string pieces = data.read(at * points + first * width, count * width);
      for (std::int64_t point = 0; point < count; ++point)
        std::memcpy(&joined[point * size + at], &pieces[point * width], width);
      at += width;
    }
    return joined;
  };
  return {std::move(format), std::move(layout), points, [records] { return Records(records); },
          data.held()};
}

Source in_memory(const PointCloud& cloud) {
  constexpr Scalar kByte{'u', 1};
  const std::vector<std::string> names = usual_names(cloud.fields);
  Layout layout;
  for (std::size_t column = 0; column < names.size(); ++column) {
    // Viewers take a colour from 0 to 255 only if its type is a byte.
    bool bytes = is_colour(names[column]);
    for (std::size_t at = column; bytes && at < cloud.values.size(); at += names.size())
      bytes = kByte.holds(cloud.values[at]);
    Field& field = layout.add(cloud.fields[column], {'f', 8});
    if (bytes) field.fits = kByte;
  }
  const auto* const first = reinterpret_cast<const char*>(cloud.values.data());
  return in_rows(cloud.format, std::move(layout), cloud.points(),
                 Bytes(std::string(first, first + 8 * cloud.values.size())));
}

}  // namespace voxact::detail
