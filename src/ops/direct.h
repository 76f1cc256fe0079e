#pragma once

#include "core/backend.h"
#include "ops/conv_problem.h"

namespace voxact::detail {

/// Whether the GPU's depthwise kernels can take these rows, four channels at a time. Steps take
/// any.
bool suits_depthwise_kernel(const ConstMatrix& rows, int channels, const Backend& backend);

/// The direct path, for all groups at once.
void convolve_directly(const ConvProblem& problem, const ConvPlan& plan, Backend& backend);

}  // namespace voxact::detail
