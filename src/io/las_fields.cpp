// The descriptions of a LAS point's extra fields.
#include <algorithm>

#include "io/las.h"

namespace voxact::detail {
namespace {

constexpr std::int64_t kDescription = 192;
constexpr int kTypeAt = 2;
constexpr int kOptionsAt = 3;
constexpr int kNameAt = 4;
constexpr int kNameSize = 32;

/// Types 1 to 10. Types 11 to 30 are pairs and triples of these, and type 0 is bytes of no stated
/// meaning, which its options count.
constexpr auto kTypes = std::to_array<Scalar>({{'u', 1},
                                               {'i', 1},
                                               {'u', 2},
                                               {'i', 2},
                                               {'u', 4},
                                               {'i', 4},
                                               {'u', 8},
                                               {'i', 8},
                                               {'f', 4},
                                               {'f', 8}});

std::string description(std::string_view name, std::int64_t type, int options) {
  std::string entry(kDescription, '\0');
  set_number<std::uint8_t>(entry, kTypeAt, type);
  set_number<std::uint8_t>(entry, kOptionsAt, options);
  name.copy(&entry[kNameAt], kNameSize);
  return entry;
}

}  // namespace

std::int64_t add_extra_fields(const LasRecord& record, std::int64_t at, Layout& layout) {
  constexpr int kHasNoData = 1;
  constexpr int kHasScale = 8;
  constexpr int kHasOffset = 16;
  if (record.body.size() % kDescription != 0) refuse("its description of extra fields is damaged");
  for (Cursor cursor(record.body); cursor.left() > 0;) {
    const std::string_view entry = cursor.take(kDescription);
    const std::string_view padded = entry.substr(kNameAt, kNameSize);
    const std::string_view name = padded.substr(0, padded.find('\0'));
    const int code = number_at<std::uint8_t>(entry, kTypeAt);
    const int options = number_at<std::uint8_t>(entry, kOptionsAt);
    if (code > 30) refuse("its extra field ", shown(name), " has the unknown type ", code);
    if (code == 0) at += options;
    const int count = (code + 9) / 10;
    for (int index = 0; index < count; ++index) {
      Field field{count == 1 ? text(name) : text(name, '_', index), kTypes[(code - 1) % 10], at};
      if ((options & kHasNoData) != 0)
        field.no_data = Scalar{field.type.kind, 8}.load(&entry[40 + 8 * index]);
      if ((options & kHasScale) != 0) field.scale = number_at<double>(entry, 112 + 8 * index);
      if ((options & kHasOffset) != 0) field.offset = number_at<double>(entry, 136 + 8 * index);
      at += field.type.bytes;
      layout.fields.push_back(std::move(field));
    }
    if (at > layout.size) {
      refuse("its extra field ", shown(name), " ends at byte ", at, " of a point, which has ",
             layout.size);
    }
    if (std::ssize(layout.fields) > kMaxFields)
      refuse("a point may have at most ", kMaxFields, " values");
  }
  return at;
}

std::string describe_field(std::string_view name, Scalar type) {
  const auto same = [&](Scalar other) {
    return other.kind == type.kind && other.bytes == type.bytes;
  };
  return description(name, 1 + (std::ranges::find_if(kTypes, same) - kTypes.begin()), 0);
}

std::string describe_bytes(std::string_view name, int count) { return description(name, 0, count); }

}  // namespace voxact::detail
