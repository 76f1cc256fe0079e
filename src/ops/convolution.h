#pragma once

#include <optional>

#include "core/checks.h"
#include "ops/tiles.h"
#include "voxact/normalization.h"

namespace voxact::detail {

/// `weights`, or their gradient, is [offsets, in channels / groups, out channels] for `map`.
void check_weights(const CheckedMap& map, const ConstTensorView& weights, int groups,
                   const Checks& checks);

/// voxact::convolve, with the planner's tile replaced if `tile` is given: for tests and tuning.
/// With `moments`, it is `convolve_and_measure`.
PathChoice convolve_with_tile(const VerifiedMap& verified, const Convolution& conv,
                              const std::optional<Tile>& tile, const Context& context,
                              const std::optional<Moments>& moments = std::nullopt);

}  // namespace voxact::detail
