// A parser for each format. Each gives the file's own names and order; `open_cloud` settles both.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/source.h"

namespace voxact::detail {

Source open_floats(const Bytes& bytes, std::optional<int> columns);
Source open_las(const Bytes& bytes);
Source open_npy(const Bytes& bytes);
Source open_pcd(const Bytes& bytes);
Source open_ply(const Bytes& bytes);
PointCloud parse_ptx(std::string_view bytes);
/// `extension` may say what the columns of a file with no header are.
PointCloud parse_text(std::string_view bytes, std::string_view extension);

/// The format is told by the first bytes, and else by `extension`, which has its dot and is in
/// lower case. It is absent for a pipe.
Source open_any(Bytes bytes, const std::optional<std::string>& extension,
                std::optional<int> columns);

}  // namespace voxact::detail
