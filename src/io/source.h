// A file's points as records of one size, whatever its format.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/records.h"
#include "voxact/cloud_file.h"

namespace voxact::detail {

struct LasFile;

/// A header in text is looked for in this many bytes.
inline constexpr std::int64_t kLongestHeader = 4 << 20;

struct Layout {
  std::vector<Field> fields;
  std::int64_t size = 0;  ///< Of a record.

  /// Puts a field at the end of the record.
  Field& add(std::string name, Scalar type);
};

/// Gives the records of `count` points from point `first`. It is quickest when called in order.
using Records = std::function<std::string(std::int64_t first, std::int64_t count)>;

struct Source {
  std::string format;
  Layout layout;
  std::int64_t points = 0;
  /// Each pass over the points opens its own records, so that none disturbs another.
  std::function<Records()> open;
  std::int64_t held_bytes = 0;
  /// The rest of a LAS or LAZ file.
  std::shared_ptr<const LasFile> las = nullptr;

  /// How many points fill a block, as records or as float64 values.
  [[nodiscard]] std::int64_t block() const;
};

/// `data` holds the records one after another.
Source in_rows(std::string format, Layout layout, std::int64_t points, const Bytes& data);
/// A record is cut into pieces of `widths` bytes, and `data` holds each piece for all the points.
Source in_columns(std::string format, Layout layout, std::int64_t points, const Bytes& data,
                  const std::vector<std::int64_t>& widths);
Source in_memory(const PointCloud& cloud);

}  // namespace voxact::detail
