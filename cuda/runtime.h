// The CUDA runtime behind errors and guards.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <string_view>

namespace voxact::detail::gpu {

/// Throws OutOfMemory or DeviceError, naming `what`, unless `status` is success.
void check(cudaError_t status, std::string_view what);

/// A kernel gets more than 48 KiB only after asking, once on each device.
template <auto kKernel>
void reserve_shared_memory(int bytes, int device) {
  static std::atomic<std::uint64_t> asked = 0;
  const std::uint64_t bit = device < 64 ? std::uint64_t{1} << device : 0;
  if ((asked & bit) != 0) return;
  check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kKernel),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "reserving shared memory");
  asked |= bit;
}

/// Makes a device current for a scope.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

/// Runs `release` on `device`. For destructors, which have no one to report to and may run after
/// CUDA has shut down.
template <class Release>
void when_cuda_is_up(int device, const Release& release) noexcept {
  int previous = 0;
  if (cudaGetDevice(&previous) == cudaSuccess && cudaSetDevice(device) == cudaSuccess) {
    release();
    cudaSetDevice(previous);
  }
  cudaGetLastError();
}

}  // namespace voxact::detail::gpu
