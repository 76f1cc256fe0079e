// Numbers in binary files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/lines.h"
#include "voxact/cloud_file.h"

namespace voxact::detail {

/// More than any file of points has, and few enough that names can be compared pair by pair.
inline constexpr int kMaxFields = 4096;

struct Scalar {
  char kind;  ///< 'f', 'i' or 'u'.
  int bytes;
  bool big_endian = false;

  /// Absent if no such type exists.
  static std::optional<Scalar> of(char kind, std::int64_t bytes, bool big_endian = false);

  /// Such as "uint8".
  [[nodiscard]] std::string name() const;
  /// Whether a value written as text is in this type's range, and whole if the type is.
  [[nodiscard]] bool holds(double value) const;
  [[nodiscard]] std::uint64_t bits(const char* at) const;
  [[nodiscard]] double load(const char* at) const;
};

/// Point i's value is at byte `first + i * spacing`.
struct Column {
  std::string name;
  Scalar type;
  std::int64_t first;
  std::int64_t spacing;
};

/// `word`, on the last line that `lines` gave, as a value of the type that a header declares.
double typed_value(std::string_view word, Scalar type, const Lines& lines);

/// Refuses unless `bytes` hold `count` records of `size` bytes, and returns what follows them.
/// Call it before any allocation.
[[nodiscard]] std::string_view after_records(std::string_view bytes, std::int64_t count,
                                             std::int64_t size);

/// Refuses any bytes that are left over after a header's `count` points.
void require_end(std::string_view rest, std::int64_t count);

/// Whether `rest` is one line ending, which some writers put after binary data.
inline bool is_line_end(std::string_view rest) { return rest == "\n" || rest == "\r\n"; }

/// The columns must lie within `bytes`.
PointCloud decode(std::string format, std::string_view bytes, std::int64_t count,
                  const std::vector<Column>& columns);

}  // namespace voxact::detail
