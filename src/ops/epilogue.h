#pragma once

#include <cstdint>

#include "core/checks.h"
#include "ops/conv_problem.h"
#include "voxact/normalization.h"

namespace voxact::detail {

/// Checks an epilogue for `rows` of `samples`. None of its terms may lie in `written`.
EpilogueTerms checked_epilogue(const Epilogue& epilogue, const ConstTensorView& rows,
                               std::int64_t samples, const ConstTensorView& written,
                               const Checks& checks);

/// Where the moments of the columns of `rows` go.
ColumnMoments checked_moments(const Moments& moments, const ConstTensorView& rows,
                              const Checks& checks);

}  // namespace voxact::detail
