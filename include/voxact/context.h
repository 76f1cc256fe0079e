#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "voxact/export.h"
#include "voxact/tensor.h"

namespace voxact {

namespace detail {
class Capture;
}  // namespace detail

/// Where maps and workspace get their memory.
class VOXACT_API Allocator {
 public:
  virtual ~Allocator() = default;

  /// Returns `bytes` (never 0) of memory, aligned to 64 bytes, or throws OutOfMemory. On CUDA the
  /// memory may be released while work on `stream` still uses it, so reuse must be stream-ordered.
  virtual std::shared_ptr<void> allocate(std::size_t bytes, Device device, void* stream) = 0;
};

/// Where the CPU back end gets its threads.
class VOXACT_API ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  [[nodiscard]] virtual int size() const = 0;

  /// Calls `work` once for each number below `workers` and returns when all calls have. The calls
  /// may run at once or in turn, and do not throw.
  virtual void run(int workers, const std::function<void(int)>& work) = 0;
};

enum class Verification : std::uint8_t {
  /// Every index a kernel follows is in bounds and joins coordinates that differ by its offset.
  kStandard,
  /// Also: no pair is missing or repeated, and each convolution agrees with the fallback path.
  kFull,
};

/// Where and how a call runs. Cheap to copy; calls do not change it.
struct Context {
  Device device = {};
  /// A `cudaStream_t` other than `cudaStreamPerThread`. It must outlive the maps that are built on
  /// it.
  void* stream = nullptr;
  /// Null: the heap on the CPU, and on a GPU CUDA's stream-ordered pool, or `cudaMalloc` where the
  /// GPU has no pools.
  std::shared_ptr<Allocator> allocator = nullptr;
  /// Null: a pool that all calls share, with a thread per core.
  std::shared_ptr<ThreadPool> threads = nullptr;
  Verification verification = Verification::kStandard;
  /// Set only by a Session. The call then adds its work to this graph in place of running it.
  detail::Capture* capture = nullptr;
};

/// The version and the back ends of this build, in one line. Does not start CUDA.
VOXACT_API std::string build_info();

/// How many GPUs CUDA sees: 0 with no driver or no GPU, and in a CPU-only build. Throws DeviceError
/// if there is a driver that CUDA cannot use, such as one that is older than this build needs.
VOXACT_API int cuda_device_count();

}  // namespace voxact
