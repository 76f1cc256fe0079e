// The CUDA runtime behind errors and guards.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace voxact::detail::gpu {

/// Throws OutOfMemory or DeviceError, naming `what`, unless `status` is success.
void check(cudaError_t status, std::string_view what);

inline void check_launch(std::string_view kernel) { check(cudaGetLastError(), kernel); }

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
