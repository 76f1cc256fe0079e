// A parser for each format. Each gives the file's own names and order; `read_cloud` settles both.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "voxact/cloud_file.h"

namespace voxact::detail {

PointCloud parse_floats(std::string_view bytes, std::optional<int> columns);
PointCloud parse_las(std::string_view bytes);
PointCloud parse_npy(std::string_view bytes);
PointCloud parse_pcd(std::string_view bytes);
PointCloud parse_ply(std::string_view bytes);
PointCloud parse_ptx(std::string_view bytes);
/// `extension` may say what the columns of a file with no header are.
PointCloud parse_text(std::string_view bytes, std::string_view extension);

/// The format is told by the first bytes, and else by `extension`, which is in lower case.
PointCloud parse_cloud(std::string_view bytes, std::string_view extension,
                       const ReadOptions& options);

}  // namespace voxact::detail
