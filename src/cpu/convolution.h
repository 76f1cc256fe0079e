#pragma once

#include "core/backend.h"

namespace voxact::detail {

/// The fused CPU path. Each worker sums a block of positions in its cache, offset by offset over
/// the pairs that exist, and then applies the epilogue. A row's sum never depends on its block.
void convolve_on_cpu(const ConvProblem& problem, Backend& backend);

}  // namespace voxact::detail
