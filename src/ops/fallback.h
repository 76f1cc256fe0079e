// The unfused path: gather, then a matrix product and a sparse scatter for each offset.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/backend.h"
#include "ops/conv_problem.h"
#include "ops/outer_problem.h"

namespace voxact::detail {

/// The most that pair lists, gathered rows and products take at once, unless one group needs more.
inline constexpr std::int64_t kFallbackWorkspace = std::int64_t{256} << 20;

/// `rows` is the number of output rows. Waits.
void convolve_fallback(const ConvProblem& problem, Row rows, Backend& backend,
                       std::int64_t workspace = kFallbackWorkspace);

/// A weight gradient's partial sums, by a gather and a matrix product for each part of a chunk.
Partials sum_outer_products_unfused(const OuterProblem& problem, const Segments& host_offsets,
                                    Backend& backend);

/// Throws VerificationError if `problem.out`, which `what` wrote, is further from the fallback's
/// result than rounding explains.
void compare_with_fallback(const ConvProblem& problem, Row rows, std::string_view what,
                           Backend& backend);

}  // namespace voxact::detail
