// The CUDA runtime behind errors and guards.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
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

/// Makes a device current for a scope. It throws in a child that was forked after CUDA started, so
/// no lock that is taken under one needs to survive a fork.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  /// The driver's context to put back. It is null if the thread had none.
  std::optional<void*> previous_;
};

/// Runs `release` on `device`, unless CUDA has shut down or stayed behind in a parent process. It
/// is for destructors, which have no one to report to and may run while another stream is being
/// captured.
void when_cuda_is_up(int device, const std::function<void()>& release) noexcept;

template <class Object, cudaError_t (*kDestroy)(Object*)>
struct Destroy {
  int device;

  void operator()(Object* object) const {
    when_cuda_is_up(device, [object] { kDestroy(object); });
  }
};

/// An event or a graph of one device.
template <class Object, cudaError_t (*kDestroy)(Object*)>
using Owned = std::unique_ptr<Object, Destroy<Object, kDestroy>>;

}  // namespace voxact::detail::gpu
