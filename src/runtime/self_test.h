// Checks each family of kernels on a device against the CPU in float64.
#pragma once

#include <functional>
#include <string>

#include "voxact/tensor.h"

namespace voxact::detail {

struct FamilyTest {
  std::string family;
  std::string variant;  ///< A dtype, or "tf32".
  std::string problem;  ///< Empty if it passed.
};

/// Calls `report` as each test ends, so that a kernel that hangs or crashes can be told from the
/// last report.
VOXACT_API void self_test(Device device, const std::function<void(const FamilyTest&)>& report);

}  // namespace voxact::detail
