#pragma once

#include "core/backend.h"
#include "ops/conv_problem.h"

namespace voxact::detail {

/// The direct path, for all groups at once.
void convolve_directly(const ConvProblem& problem, Backend& backend);

}  // namespace voxact::detail
