// The fallback's two products on the CPU. They are the second opinion on the SIMD kernel, so they
// are plain loops that share nothing with it.
#pragma once

#include "core/backend.h"

namespace voxact::detail {

void multiply_plainly(const MatrixProduct& product, ThreadPool& threads);
void scatter_rows_plainly(const RowScatter& scatter, ThreadPool& threads);

}  // namespace voxact::detail
