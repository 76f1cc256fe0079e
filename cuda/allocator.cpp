#include "allocator.h"

#include "core/backend.h"
#include "core/checks.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

/// Some virtual GPUs have none.
bool has_memory_pools(int device) {
  int supported = 0;
  check(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device),
        "querying the GPU");
  return supported != 0;
}

class CudaAllocator final : public Allocator {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes, Device device, void* stream) override {
    auto* const queue = static_cast<cudaStream_t>(stream);
    const bool pooled = has_memory_pools(device.index);
    void* memory = nullptr;
    const cudaError_t status =
        pooled ? cudaMallocAsync(&memory, bytes, queue) : cudaMalloc(&memory, bytes);
    if (status != cudaSuccess) check(status, text("allocating ", bytes, " bytes on ", device));
    return {memory, [=](void* held) {
              when_cuda_is_up(device.index, [&] { release(held, queue, pooled); });
            }};
  }

 private:
  static void release(void* memory, cudaStream_t stream, bool pooled) {
    if (pooled) {
      cudaFreeAsync(memory, stream);
    } else {
      // CUDA does not promise that cudaFree waits for the work that uses the memory.
      cudaStreamSynchronize(stream);
      cudaFree(memory);
    }
  }
};

constinit CudaAllocator allocator;

}  // namespace

std::shared_ptr<Allocator> default_allocator() { return unowned(allocator); }

}  // namespace voxact::detail::gpu
