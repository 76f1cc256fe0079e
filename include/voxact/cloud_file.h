#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxact/export.h"

namespace voxact {

namespace detail {
struct OpenCloud;
}  // namespace detail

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
  /// New names for all of the cloud's fields, in their order. For LAS, the first ones are enough.
  std::vector<std::string> fields = {};
  /// Stands for the extension of the file's name, as in "csv". A pipe has none of its own.
  std::string extension = {};
};

/// The least and the greatest x, y and z.
struct CloudBox {
  std::array<double, 3> low;
  std::array<double, 3> high;
};

/// Reads a cloud in parts. Binary files stay on the disk; text and compressed PCD are held in
/// memory, and a pipe is copied to a temporary file. Its calls throw as `read_cloud` does.
class VOXACT_API CloudReader {
 public:
  explicit CloudReader(const std::filesystem::path& path, const ReadOptions& options = {});
  CloudReader(CloudReader&& other) noexcept;
  CloudReader& operator=(CloudReader&& other) noexcept;
  ~CloudReader();

  /// The format and the fields, with no points.
  [[nodiscard]] const PointCloud& header() const;
  [[nodiscard]] std::int64_t points() const;
  /// What a LAS header claims, which may be out of date. Other formats state none.
  [[nodiscard]] std::optional<CloudBox> stated_box() const;
  /// The bytes of points that it holds in memory.
  [[nodiscard]] std::int64_t held_bytes() const;

  /// The next `most` points, or by default as many as fill a few megabytes. It gives fewer only at
  /// the end, and none after that.
  PointCloud read(std::optional<std::int64_t> most = std::nullopt);
  /// Makes `point` the next to be read; 0 rewinds. Going back in a LAZ may mean decompressing it
  /// from its start.
  void seek(std::int64_t point);

 private:
  friend class LabelWriter;

  std::unique_ptr<detail::OpenCloud> cloud_;
  std::int64_t next_ = 0;
};

/// Reads KITTI and nuScenes .bin, NPY, PLY, PCD, LAS, LAZ, COPC, PTX or text. Throws
/// InvalidArgument, with the cause, for a file that is missing, damaged, ambiguous or of another
/// format.
VOXACT_API PointCloud read_cloud(const std::filesystem::path& path,
                                 const ReadOptions& options = {});

}  // namespace voxact
