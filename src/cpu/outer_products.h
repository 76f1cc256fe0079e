#pragma once

#include "core/backend.h"

namespace voxact::detail {

/// Uninitialised, and padded for the next function.
Partials partials_on_cpu(const OuterProblem& problem, Backend& backend);

/// A weight gradient's partial sums, by the convolution's SIMD kernel: input channels take the
/// place of its pairs, and pairs that of its depth.
void sum_outer_products_on_cpu(const OuterProblem& problem, const Partials& partials,
                               Backend& backend);

}  // namespace voxact::detail
