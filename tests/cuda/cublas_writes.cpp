// initcheck does not see all that cuBLAS writes on Hopper, so each product is filled first: with
// NaN, which shows in the result if cuBLAS leaves any. The linker sends the engine's calls here.
#include <cuda_runtime_api.h>

#include "core/backend.h"

#define VOXACT_MULTIPLY \
  "_ZN6voxact6detail3gpu20multiply_with_cublasERKNS0_13MatrixProductERNS0_7BackendE"

namespace voxact::detail {

void multiply(const MatrixProduct& product, Backend& backend) asm("__real_" VOXACT_MULTIPLY);
void fill_and_multiply(const MatrixProduct& product,
                       Backend& backend) asm("__wrap_" VOXACT_MULTIPLY);

void fill_and_multiply(const MatrixProduct& product, Backend& backend) {
  const std::int64_t bytes =
      std::int64_t{product.rows} * product.columns * size_of(product.out.dtype);
  cudaMemsetAsync(product.out.data, 0xff, bytes,
                  static_cast<cudaStream_t>(backend.context().stream));
  multiply(product, backend);
}

}  // namespace voxact::detail
