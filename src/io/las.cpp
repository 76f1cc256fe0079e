// LAS 1.0 to 1.5, point formats 0 to 10, as ASPRS specifies them.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "io/formats.h"
#include "io/lines.h"
#include "io/records.h"

namespace voxact::detail {
namespace {

/// Offsets in bytes; 0 for a field that the format lacks.
struct PointFormat {
  int size;
  int time;
  int colour;
  int infrared;
};

constexpr auto kFormats = std::to_array<PointFormat>({{20, 0, 0, 0},
                                                      {28, 20, 0, 0},
                                                      {26, 0, 20, 0},
                                                      {34, 20, 28, 0},
                                                      {57, 20, 0, 0},
                                                      {63, 20, 28, 0},
                                                      {30, 22, 0, 0},
                                                      {36, 22, 30, 0},
                                                      {38, 22, 30, 36},
                                                      {59, 22, 0, 0},
                                                      {67, 22, 30, 36}});
constexpr int kFirstWideFormat = 6;
/// For each minor version. Some writers of 1.3 keep the header of 1.2.
constexpr std::array kLeastHeader{227, 227, 227, 227, 375, 393};
/// Types 1 to 10 of an extra field. Types 11 to 30 are pairs and triples of these.
constexpr auto kExtraTypes = std::to_array<Scalar>({{'u', 1},
                                                    {'i', 1},
                                                    {'u', 2},
                                                    {'i', 2},
                                                    {'u', 4},
                                                    {'i', 4},
                                                    {'u', 8},
                                                    {'i', 8},
                                                    {'f', 4},
                                                    {'f', 8}});

/// A header, a record or a description of an extra field.
struct Block {
  std::string_view bytes;

  [[nodiscard]] double number(std::size_t at, Scalar type = {'f', 8}) const {
    if (at + type.bytes > bytes.size()) refuse("it is cut short within the LAS header");
    return type.load(&bytes[at]);
  }
  [[nodiscard]] std::int64_t whole(std::size_t at, int size) const {
    return static_cast<std::int64_t>(std::min(number(at, {'u', size}), 0x1p62));
  }
  [[nodiscard]] std::string_view name(std::size_t at, std::size_t size) const {
    const std::string_view padded = bytes.substr(at, size);
    return padded.substr(0, padded.find('\0'));
  }
};

/// A value of each point, and what turns the stored number into it.
struct Field {
  std::string name;
  Scalar type;
  std::int64_t at;
  unsigned mask = 0;  ///< Its bits, if it shares a byte.
  double scale = 1;
  double offset = 0;
  std::optional<double> no_data = std::nullopt;

  [[nodiscard]] double load(const char* point) const {
    if (mask != 0) return (static_cast<unsigned char>(point[at]) & mask) >> std::countr_zero(mask);
    const double stored = type.load(point + at);
    return stored == no_data ? std::numeric_limits<double>::quiet_NaN() : stored * scale + offset;
  }
};

std::vector<Field> standard_fields(const Block& header, std::int64_t format) {
  std::vector<Field> fields;
  fields.reserve(16);
  for (int axis = 0; axis < 3; ++axis) {
    fields.push_back({.name = std::string(1, "xyz"[axis]),
                      .type = {'i', 4},
                      .at = 4 * axis,
                      .scale = header.number(131 + 8 * axis),
                      .offset = header.number(155 + 8 * axis)});
  }
  const bool wide = format >= kFirstWideFormat;
  const PointFormat& layout = kFormats[format];
  fields.push_back({"intensity", {'u', 2}, 12});
  fields.push_back({"return_number", {'u', 1}, 14, wide ? 15U : 7U});
  fields.push_back({"classification", {'u', 1}, wide ? 16 : 15, wide ? 255U : 31U});
  if (layout.time != 0) fields.push_back({"gps_time", {'f', 8}, layout.time});
  if (layout.colour != 0) {
    fields.push_back({"red", {'u', 2}, layout.colour});
    fields.push_back({"green", {'u', 2}, layout.colour + 2});
    fields.push_back({"blue", {'u', 2}, layout.colour + 4});
  }
  if (layout.infrared != 0) fields.push_back({"nir", {'u', 2}, layout.infrared});
  fields.push_back({"withheld", {'u', 1}, 15, wide ? 4U : 128U});
  return fields;
}

/// Passes over `count` variable-length records, whose length takes `length_size` bytes. Adds their
/// descriptions of extra fields to `described`, and returns what follows them.
std::string_view after_variable_records(std::string_view bytes, std::int64_t count, int length_size,
                                        std::string& described) {
  const std::int64_t head = 52 + length_size;
  for (std::int64_t found = 0; found < count; ++found) {
    const Block record{bytes};
    if (std::ssize(bytes) < head || record.whole(20, length_size) > std::ssize(bytes) - head) {
      refuse("it is cut short: the header says ", count,
             " variable-length records, but there is room for ", found);
    }
    const std::string_view body = bytes.substr(head, record.whole(20, length_size));
    if (record.name(2, 16) == "LASF_Spec" && record.whole(18, 2) == 4) described += body;
    bytes.remove_prefix(head + body.size());
  }
  return bytes;
}

/// The described fields lie from byte `at` of a point of `size` bytes.
void add_extra_fields(std::string_view described, std::int64_t at, std::int64_t size,
                      std::vector<Field>& fields) {
  constexpr std::size_t kDescription = 192;
  constexpr int kHasNoData = 1;
  constexpr int kHasScale = 8;
  constexpr int kHasOffset = 16;
  if (described.size() % kDescription != 0) refuse("its description of extra fields is damaged");
  for (; !described.empty(); described.remove_prefix(kDescription)) {
    const Block entry{described};
    const std::string_view name = entry.name(4, 32);
    const std::int64_t code = entry.whole(2, 1);
    const std::int64_t options = entry.whole(3, 1);
    if (code > 30) refuse("its extra field ", shown(name), " has the unknown type ", code);
    // Type 0 is bytes of no stated meaning, and its options count them.
    if (code == 0) at += options;
    const std::int64_t count = (code + 9) / 10;
    for (std::int64_t index = 0; index < count; ++index) {
      Field field{count == 1 ? text(name) : text(name, '_', index), kExtraTypes[(code - 1) % 10],
                  at};
      if ((options & kHasNoData) != 0)
        field.no_data = entry.number(40 + 8 * index, {field.type.kind, 8});
      if ((options & kHasScale) != 0) field.scale = entry.number(112 + 8 * index);
      if ((options & kHasOffset) != 0) field.offset = entry.number(136 + 8 * index);
      at += field.type.bytes;
      fields.push_back(std::move(field));
    }
    if (at > size)
      refuse("its extra field ", shown(name), " ends at byte ", at, " of a point, which has ",
             size);
    if (std::ssize(fields) > kMaxFields) refuse("a point may have at most ", kMaxFields, " values");
  }
}

/// From 1.4 there are two counts. A writer may leave either at 0.
std::int64_t count_of(const Block& header, std::int64_t minor) {
  const std::int64_t legacy = header.whole(107, 4);
  const std::int64_t count = minor >= 4 ? header.whole(247, 8) : 0;
  if (legacy != 0 && count != 0 && legacy != count) {
    refuse("its header has two counts of points, ", legacy, " and ", count,
           "; repair it, with `lasinfo -repair` for example");
  }
  return std::max(legacy, count);
}

/// The bytes from `start` up to the waveforms, the extended records or the end of the file.
std::string_view room_for_points(const Block& file, std::int64_t minor, std::int64_t start,
                                 std::string& described) {
  std::int64_t end = std::ssize(file.bytes);
  if (minor >= 4 && file.whole(243, 4) > 0) {
    const std::int64_t first = file.whole(235, 8);
    if (first < start || first > end) {
      refuse("its extended records are said to begin at byte ", first,
             ", before the points or past the end");
    }
    require_end(after_variable_records(file.bytes.substr(first), file.whole(243, 4), 8, described),
                count_of(file, minor));
    end = first;
  }
  // Tools that drop the waveforms leave their address, so it counts only if their record is there.
  const std::int64_t waveforms = minor >= 3 && start >= 235 ? file.whole(227, 8) : 0;
  if (waveforms >= start && waveforms + 60 <= end && file.whole(waveforms + 18, 2) == 65535)
    end = waveforms;
  return file.bytes.substr(start, end - start);
}

}  // namespace

PointCloud parse_las(std::string_view bytes) {
  const Block header{bytes};
  const std::int64_t minor = header.whole(25, 1);
  const std::int64_t format = header.whole(104, 1);
  const std::int64_t size = header.whole(105, 2);
  const std::int64_t start = header.whole(96, 4);
  if (format >= 128) {
    refuse(
        "it is LAZ, which is not supported; decompress it to LAS, with `laszip` or `pdal "
        "translate`");
  }
  if (header.whole(24, 1) != 1 || minor >= std::ssize(kLeastHeader))
    refuse("LAS ", header.whole(24, 1), ".", minor, " is not supported");
  if (format >= std::ssize(kFormats)) refuse("LAS has no point format ", format);
  if (size < kFormats[format].size)
    refuse("points of format ", format, " do not fit in ", size, " bytes");
  const std::int64_t header_size = header.whole(94, 2);
  if (start < std::max<std::int64_t>(kLeastHeader[minor], header_size) ||
      start > std::ssize(bytes)) {
    refuse("its points are said to begin at byte ", start, ", within the header or past the end");
  }

  // A writer may put bytes of its own between these records and the points.
  std::string described;
  after_variable_records(bytes.substr(header_size, start - header_size), header.whole(100, 4), 2,
                         described);
  const std::string_view points = room_for_points(header, minor, start, described);
  const std::int64_t count = count_of(header, minor);
  const std::string_view rest = after_records(points, count, size);
  // What follows the points has an address, and may be aligned by less than a point.
  if (std::ssize(rest) >= size || rest.find_first_not_of('\0') != std::string_view::npos)
    require_end(rest, count);

  std::vector<Field> fields = standard_fields(header, format);
  add_extra_fields(described, kFormats[format].size, size, fields);
  PointCloud cloud{text("LAS 1.", minor), {}, {}};
  for (const Field& field : fields) {
    if (!std::isnormal(field.scale) || !std::isfinite(field.offset)) {
      refuse("its field ", shown(field.name), " has a scale of ", field.scale, " and an offset of ",
             field.offset);
    }
    cloud.fields.push_back(field.name);
  }
  cloud.values.reserve(count * fields.size());
  for (std::int64_t point = 0; point < count; ++point) {
    for (const Field& field : fields) cloud.values.push_back(field.load(&points[point * size]));
  }
  return cloud;
}

}  // namespace voxact::detail
