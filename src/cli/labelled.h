// A labelled cloud as the bytes of a file, with the command's stamp.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "voxact/cloud_file.h"

namespace voxact::cli {

struct Labelled {
  const PointCloud& cloud;
  std::vector<std::int32_t> labels;
  const std::vector<std::string>& classes;  ///< May be empty.

  [[nodiscard]] const double* position(std::size_t point) const {
    return &cloud.values[point * cloud.fields.size()];
  }
};

using Colour = std::array<std::uint8_t, 3>;

/// Grey for -1.
Colour colour_of(std::int32_t label);

/// Binary, with float64 x, y and z, an int32 label and a colour.
std::string as_ply(const Labelled& result);
/// int32 [points].
std::string as_npy(const Labelled& result);
/// Seen from above and one side, with a legend.
std::string as_png(const Labelled& result);

}  // namespace voxact::cli
