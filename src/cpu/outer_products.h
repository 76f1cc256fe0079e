#pragma once

#include "core/backend.h"

namespace voxact::detail {

/// A weight gradient's partial sums, by the convolution's SIMD kernel: input channels take the
/// place of its pairs, and pairs that of its depth.
Partials sum_outer_products_on_cpu(const OuterProblem& problem, Backend& backend);

}  // namespace voxact::detail
