#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxact/export.h"

namespace voxact {

/// A file's points, in its order. Those that are not finite keep their place.
struct PointCloud {
  /// In words, such as "LAS 1.2".
  std::string format;
  /// In lower case: "x", "y", "z", then the file's other fields. One with no name is "columnN",
  /// where N counts the file's columns from 1.
  std::vector<std::string> fields;
  /// Row-major [points, fields], not rescaled.
  std::vector<double> values;
  /// What the file calls each of `fields`, such as "Easting (m)". It may be empty.
  std::vector<std::string> spellings = {};

  [[nodiscard]] std::int64_t points() const {
    return fields.empty() ? 0 : std::ssize(values) / std::ssize(fields);
  }

  /// The place in `fields` of `name`, which is in any case and may be the file's own spelling.
  /// Any name that the readers take for intensity, a colour or a normal also finds that field.
  [[nodiscard]] VOXACT_API std::optional<std::size_t> find(std::string_view name) const;
};

struct ReadOptions {
  /// The float32 values per point in a .bin file. Absent: it must look like KITTI's or nuScenes'.
  std::optional<int> columns = std::nullopt;
};

/// Reads KITTI and nuScenes .bin, NPY, PLY, PCD, LAS, PTX or text. Throws InvalidArgument, with
/// the cause, for a file that is missing, damaged, ambiguous or of another format.
VOXACT_API PointCloud read_cloud(const std::filesystem::path& path,
                                 const ReadOptions& options = {});

}  // namespace voxact
