// A source whose fields have their usual names and order.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "io/source.h"

namespace voxact::detail {

struct OpenCloud {
  std::filesystem::path path;
  Source source;
  PointCloud header;
  Records records;

  /// The values of `count` points from point `first`. Its errors do not name the file.
  [[nodiscard]] PointCloud read(std::int64_t first, std::int64_t count) const;
};

/// `extension` is as for `open_any`.
OpenCloud open_cloud(const Bytes& bytes, const std::optional<std::string>& extension,
                     const ReadOptions& options);

}  // namespace voxact::detail
