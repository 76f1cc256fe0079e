#pragma once

#include "voxact/kernel_map.h"

namespace voxact::detail {

/// `kernel_map` past the cloud's cache, so that the map is freed with its last copy. Its verdict
/// takes a wait of its own.
VOXACT_API VerifiedMap uncached_kernel_map(const CoordinateMap& input, const CoordinateMap& output,
                                           const KernelShape& shape, const Context& context);

}  // namespace voxact::detail
