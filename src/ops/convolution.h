#pragma once

#include <optional>

#include "ops/tiles.h"
#include "voxact/convolution.h"

namespace voxact::detail {

/// voxact::convolve, with the planner's tile replaced if `tile` is given: for tests and tuning.
PathChoice convolve_with_tile(const VerifiedMap& verified, const Convolution& conv,
                              const std::optional<Tile>& tile, const Context& context);

}  // namespace voxact::detail
