// What a point's fields are called.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "voxact/cloud_file.h"

namespace voxact::detail {

/// "X (m)" is "x"; and so is "Easting", unless another field is.
std::vector<std::string> usual_names(std::vector<std::string> names);

inline bool is_axis(std::string_view name) { return name == "x" || name == "y" || name == "z"; }

inline bool is_colour(std::string_view name) {
  return name == "red" || name == "green" || name == "blue";
}

/// Whether `usual_names` gives this name: an axis, intensity, a colour or a normal.
bool is_usual(std::string_view name);

/// "x", "y", "z", "column4", ..., for an index from 0.
std::string name_by_place(std::int64_t index);

/// With the usual names, each of them once. Refuses a cloud that lacks x, y or z.
PointCloud with_xyz_first(PointCloud cloud);

/// The column that a 4-D model takes as its fourth axis. Refuses a cloud that has none.
VOXACT_API std::size_t time_column(const PointCloud& cloud);

}  // namespace voxact::detail
