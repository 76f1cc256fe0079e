#pragma once

#include <string>
#include <vector>

#include "voxact/convolution.h"

namespace voxact::detail {

struct PathTest {
  Path path;
  DType dtype;
  std::string problem;  ///< Empty if it passed.
};

/// Convolves a small cloud, whose sums are known, on each path that the device has.
VOXACT_API std::vector<PathTest> self_test(Device device);

}  // namespace voxact::detail
