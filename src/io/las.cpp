// LAS 1.0 to 1.4, point formats 0 to 10, as ASPRS specifies them.
#include <array>
#include <cmath>

#include "io/file.h"
#include "io/formats.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

/// Offsets in bytes; 0 for a field that the format lacks.
struct PointFormat {
  int size;
  int time;
  int colour;
};

constexpr auto kFormats = std::to_array<PointFormat>({{20, 0, 0},
                                                      {28, 20, 0},
                                                      {26, 0, 20},
                                                      {34, 20, 28},
                                                      {57, 20, 0},
                                                      {63, 20, 28},
                                                      {30, 22, 0},
                                                      {36, 22, 30},
                                                      {38, 22, 30},
                                                      {59, 22, 0},
                                                      {67, 22, 30}});
constexpr int kFirstWideFormat = 6;
constexpr int kReturnField = 4;
constexpr int kClassField = 5;

std::vector<Column> columns_of(int format, std::int64_t size) {
  std::vector<Column> columns{
      {"x", {'i', 4}, 0, size},
      {"y", {'i', 4}, 4, size},
      {"z", {'i', 4}, 8, size},
      {"intensity", {'u', 2}, 12, size},
      {"return_number", {'u', 1}, 14, size},
      {"classification", {'u', 1}, format < kFirstWideFormat ? 15 : 16, size}};
  const PointFormat& layout = kFormats[format];
  if (layout.time != 0) columns.push_back({"gps_time", {'f', 8}, layout.time, size});
  if (int at = layout.colour; at != 0) {
    for (const char* const name : {"red", "green", "blue"}) {
      columns.push_back({name, {'u', 2}, at, size});
      at += 2;
    }
  }
  return columns;
}

}  // namespace

PointCloud parse_las(std::string_view bytes) {
  const auto field = [&](std::size_t at, int size, char kind = 'u') {
    if (at + size > bytes.size()) refuse("it is cut short within the LAS header");
    return Scalar{kind, size}.load(&bytes[at]);
  };
  const auto whole = [&](std::size_t at, int size) {
    return static_cast<std::int64_t>(std::min(field(at, size), 0x1p62));
  };
  const std::int64_t minor = whole(25, 1);
  const auto format = static_cast<int>(whole(104, 1));
  const std::int64_t size = whole(105, 2);
  const std::int64_t start = whole(96, 4);
  if (format >= 128) {
    refuse(
        "it is LAZ, which is not supported; decompress it to LAS, with `laszip` or `pdal "
        "translate`");
  }
  if (whole(24, 1) != 1 || minor > 4) refuse("LAS ", whole(24, 1), ".", minor, " is not supported");
  if (format >= std::ssize(kFormats)) refuse("LAS has no point format ", format);
  if (size < kFormats[format].size)
    refuse("points of format ", format, " do not fit in ", size, " bytes");
  if (start < (minor == 4 ? 375 : 227) || start > std::ssize(bytes)) {
    refuse("its points are said to begin at byte ", start, ", within the header or past the end");
  }
  const std::int64_t count = minor == 4 && whole(247, 8) != 0 ? whole(247, 8) : whole(107, 4);
  require_records(bytes.substr(start), count, size);

  PointCloud cloud =
      decode(text("LAS 1.", minor), bytes.substr(start), count, columns_of(format, size));
  const auto each = [&](int column, const auto& change) {
    for (std::size_t at = column; at < cloud.values.size(); at += cloud.fields.size()) {
      cloud.values[at] = change(cloud.values[at]);
    }
  };
  for (int axis = 0; axis < 3; ++axis) {
    const double scale = field(131 + 8 * axis, 8, 'f');
    const double offset = field(155 + 8 * axis, 8, 'f');
    if (!std::isnormal(scale) || !std::isfinite(offset)) {
      refuse("its ", cloud.fields[axis], " has a scale of ", scale, " and an offset of ", offset);
    }
    each(axis, [&](double steps) { return steps * scale + offset; });
  }
  // These two share their bytes with flags.
  const bool wide = format >= kFirstWideFormat;
  each(kReturnField, [&](double byte) { return static_cast<int>(byte) & (wide ? 15 : 7); });
  each(kClassField, [&](double byte) { return static_cast<int>(byte) & (wide ? 255 : 31); });
  return cloud;
}

}  // namespace voxact::detail
