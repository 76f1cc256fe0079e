// cuBLAS and cuSPARSE. They are loaded on first use, so that a CUDA build runs without them. Each
// call brings its own workspace from the back end's allocator, and nothing is kept for a stream.
#pragma once

#include "core/backend.h"

namespace voxact::detail::gpu {

void multiply_with_cublas(const MatrixProduct& product, Backend& backend);
void scatter_rows_with_cusparse(const RowScatter& scatter, Backend& backend);

}  // namespace voxact::detail::gpu
