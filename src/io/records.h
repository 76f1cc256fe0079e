// Numbers in binary files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

  [[nodiscard]] std::uint64_t bits(const char* at) const;
  [[nodiscard]] double load(const char* at) const;
};

/// Point i's value is at byte `first + i * step`.
struct Column {
  std::string name;
  Scalar type;
  std::int64_t first;
  std::int64_t step;
};

/// Refuses unless `bytes` hold `count` records of `size` bytes. Call it before any allocation.
void require_records(std::string_view bytes, std::int64_t count, std::int64_t size,
                     std::string_view what = "points");

/// The columns must lie within `bytes`.
PointCloud decode(std::string format, std::string_view bytes, std::int64_t count,
                  const std::vector<Column>& columns);

}  // namespace voxact::detail
