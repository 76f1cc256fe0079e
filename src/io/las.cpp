// LAS 1.0 to 1.5, point formats 0 to 10, as ASPRS specifies them.
#include "io/las.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/formats.h"
#include "io/laz.h"

namespace voxact::detail {
namespace {

constexpr int kHead = 54;
constexpr int kExtendedHead = 60;

/// A count or an address of 64 bits, kept far from overflow.
std::int64_t large_at(std::string_view bytes, std::size_t at) {
  return static_cast<std::int64_t>(
      std::min(number_at<std::uint64_t>(bytes, at), std::uint64_t{1} << 62));
}

std::vector<Field> standard_fields(const LasFile& file) {
  std::vector<Field> fields;
  fields.reserve(16);
  for (int axis = 0; axis < 3; ++axis) {
    fields.push_back({.name = std::string(1, "xyz"[axis]),
                      .type = {'i', 4},
                      .at = 4 * axis,
                      .scale = number_at<double>(file.header, las_at::kScales + 8 * axis),
                      .offset = number_at<double>(file.header, las_at::kOffsets + 8 * axis)});
  }
  const bool wide = file.format >= kFirstWideFormat;
  const PointFormat& layout = kPointFormats[file.format];
  fields.push_back({"intensity", {'u', 2}, 12});
  fields.push_back({"return_number", {'u', 1}, 14, wide ? 15U : 7U});
  fields.push_back(classification_field(file.format));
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

Layout layout_of(const LasFile& file, std::int64_t size) {
  Layout layout{standard_fields(file), size};
  std::int64_t at = kPointFormats[file.format].size;
  for (const auto* const records : {&file.records, &file.extended}) {
    for (const LasRecord& record : *records) {
      if (record.describes_fields()) at = add_extra_fields(record, at, layout);
    }
  }
  for (const Field& field : layout.fields) {
    if (!std::isnormal(field.scale) || !std::isfinite(field.offset)) {
      refuse("its field ", shown(field.name), " has a scale of ", field.scale, " and an offset of ",
             field.offset);
    }
  }
  return layout;
}

/// Reads `count` records with heads of `head` bytes from byte `at`, and returns what follows them.
Bytes read_records(const Bytes& bytes, std::int64_t at, std::int64_t count, int head,
                   std::vector<LasRecord>& records) {
  constexpr std::int64_t kMostRecords = 1 << 20;
  for (std::int64_t found = 0; found < count; ++found) {
    if (found == kMostRecords) refuse("the limit is ", kMostRecords, " variable-length records");
    const std::string start = bytes.read(at, head);
    const std::int64_t length = std::ssize(start) < head ? 0
                                : head == kHead
                                    ? number_at<std::uint16_t>(start, LasRecord::kLengthAt)
                                    : large_at(start, LasRecord::kLengthAt);
    if (head + length > bytes.size() - at) {
      refuse("it is cut short: the header says ", count,
             " variable-length records, but there is room for ", found);
    }
    records.push_back({start, bytes.part(at + head, length), at});
    at += head + length;
  }
  return bytes.part(at);
}

/// From 1.4 there are two counts. A writer may leave either at 0.
std::int64_t count_of(const LasFile& file) {
  const std::int64_t legacy = number_at<std::uint32_t>(file.header, las_at::kLegacyCount);
  const std::int64_t count = file.minor() >= 4 ? large_at(file.header, las_at::kCount) : 0;
  if (legacy != 0 && count != 0 && legacy != count) {
    refuse("its header has two counts of points, ", legacy, " and ", count,
           "; repair it, with `lasinfo -repair` for example");
  }
  return std::max(legacy, count);
}

/// Reads the waveforms and extended records after byte `start`, and returns where they begin.
std::int64_t read_trailers(const Bytes& bytes, std::int64_t start, LasFile& file) {
  std::int64_t end = bytes.size();
  const std::int64_t count =
      file.minor() >= 4 ? number_at<std::uint32_t>(file.header, las_at::kExtendedCount) : 0;
  if (count > 0) {
    end = large_at(file.header, las_at::kExtended);
    if (end > bytes.size())
      refuse("it is cut short: its extended records are said to begin at byte ", end,
             ", past the end");
    if (end < start)
      refuse("its extended records are said to begin at byte ", end, ", before the points");
    require_end(read_records(bytes, end, count, kExtendedHead, file.extended), count_of(file));
  }
  // Tools that drop the waveforms leave their address, so it counts only if their record is there.
  const std::int64_t at =
      file.has_waveform_address() ? large_at(file.header, las_at::kWaveforms) : 0;
  if (at < start || at + kExtendedHead > end) return end;
  if (LasRecord{bytes.read(at, kExtendedHead), Bytes()}.number() != 65535) return end;
  file.waveforms = bytes.part(at, end - at);
  return at;
}

LasFile read_header(const Bytes& bytes) {
  const std::string start = bytes.read(0, kLeastHeader[0]);
  if (std::ssize(start) < kLeastHeader[0]) refuse("it is cut short within the LAS header");
  const int major = number_at<std::uint8_t>(start, las_at::kMajor);
  const int minor = number_at<std::uint8_t>(start, las_at::kMinor);
  if (major != 1 || minor >= std::ssize(kLeastHeader))
    refuse("LAS ", major, ".", minor, " is not supported");
  const int stored = number_at<std::uint8_t>(start, las_at::kFormat);
  const bool compressed = stored >= kCompressedBit;
  // The first releases of LASzip also set the bit below.
  const int format = compressed ? stored % (kCompressedBit / 2) : stored;
  if (format >= std::ssize(kPointFormats)) refuse("LAS has no point format ", format);
  const int size =
      std::max<int>(number_at<std::uint16_t>(start, las_at::kHeaderSize), kLeastHeader[minor]);
  return {bytes.read(0, size), format, compressed};
}

}  // namespace

LasRecord LasRecord::of(std::string_view user, int number, std::string body) {
  std::string head(kHead, '\0');
  user.copy(&head[2], 16);
  set_number<std::uint16_t>(head, 18, number);
  set_number<std::uint16_t>(head, kLengthAt, body.size());
  return {head, Bytes(std::move(body))};
}

std::string_view LasRecord::user() const {
  const std::string_view padded = std::string_view(head).substr(2, 16);
  return padded.substr(0, padded.find('\0'));
}

CloudBox LasFile::box() const {
  const auto ends = number_at<std::array<double, 6>>(header, las_at::kBox);
  return {{ends[1], ends[3], ends[5]}, {ends[0], ends[2], ends[4]}};
}

Field classification_field(int format) {
  const bool wide = format >= kFirstWideFormat;
  return {"classification", {'u', 1}, wide ? 16 : 15, wide ? 255U : 31U};
}

Source open_las(const Bytes& bytes) {
  const auto file = std::make_shared<LasFile>(read_header(bytes));
  const std::int64_t size = number_at<std::uint16_t>(file->header, las_at::kPointSize);
  const std::int64_t start = number_at<std::uint32_t>(file->header, las_at::kPoints);
  if (size < kPointFormats[file->format].size)
    refuse("points of format ", file->format, " do not fit in ", size, " bytes");
  if (start > bytes.size())
    refuse("it is cut short: its points are said to begin at byte ", start, ", past the end");
  if (start < std::max<std::int64_t>(kLeastHeader[file->minor()], std::ssize(file->header)))
    refuse("its points are said to begin at byte ", start, ", within the header");
  file->gap = read_records(bytes.part(0, start), std::ssize(file->header),
                           number_at<std::uint32_t>(file->header, las_at::kRecordCount), kHead,
                           file->records);
  const Bytes up_to_trailers = bytes.part(0, read_trailers(bytes, start, *file));
  const bool copc = !file->records.empty() && file->records[0].user() == "copc";
  Source source =
      in_rows(text(file->compressed ? "LAZ 1." : "LAS 1.", file->minor(), copc ? " (COPC)" : ""),
              layout_of(*file, size), count_of(*file), up_to_trailers.part(start));
  source.las = file;
  if (file->compressed) {
    source.open = open_laz(source, up_to_trailers, start);
    return source;
  }
  // What follows the points has an address, and may be aligned by less than a point.
  const Bytes rest = after_records(up_to_trailers.part(start), source.points, size);
  if (!is_padding(rest, size - 1)) require_end(rest, source.points);
  return source;
}

}  // namespace voxact::detail
