#include "runtime.h"

#include "core/backend.h"
#include "core/checks.h"

namespace voxact {

int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

std::string detail::cuda_build_info() {
  return text("CPU and CUDA ", CUDART_VERSION / 1000, ".", CUDART_VERSION % 1000 / 10,
              " (architectures " VOXACT_CUDA_ARCHITECTURES ")");
}

namespace detail::gpu {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // Reading the error clears it, so that it cannot surface again in a later call.
  cudaGetLastError();
  const std::string message = text(what, " failed: ", cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw DeviceError(message);
}

DeviceGuard::DeviceGuard(int device) : device_(device) {
  check(cudaGetDevice(&previous_), "starting CUDA");
  if (previous_ != device) check(cudaSetDevice(device), text("selecting cuda:", device));
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

}  // namespace detail::gpu
}  // namespace voxact
