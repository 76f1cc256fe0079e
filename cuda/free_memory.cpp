#include "core/free_memory.h"

#include "runtime.h"

namespace voxact::detail {

std::int64_t free_gpu_memory(int device) {
  const gpu::DeviceGuard guard(device);
  std::size_t free = 0;
  std::size_t total = 0;
  gpu::check(cudaMemGetInfo(&free, &total), "querying the GPU's memory");
  return static_cast<std::int64_t>(free);
}

}  // namespace voxact::detail
