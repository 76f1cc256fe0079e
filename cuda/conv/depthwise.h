// Depthwise layers whose rows suit the kernels; see ops/direct.h.
#pragma once

#include "core/backend.h"
#include "ops/conv_problem.h"
#include "ops/outer_problem.h"

namespace voxact::detail::gpu {

void convolve_depthwise(const ConvProblem& problem, Backend& backend);

/// Each slot of the result is one row, with a sum for each channel.
Partials sum_depthwise_products(const OuterProblem& problem, Backend& backend);

}  // namespace voxact::detail::gpu
