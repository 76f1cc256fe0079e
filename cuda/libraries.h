// cuBLAS and cuSPARSE. They are loaded on first use, so that a CUDA build runs without them.
#pragma once

#include "core/backend.h"

namespace voxact::detail::gpu {

void multiply_with_cublas(const MatrixProduct& product, const Backend& backend);
void sum_rows_with_cusparse(const RowSums& sums, Backend& backend);

}  // namespace voxact::detail::gpu
