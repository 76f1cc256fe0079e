#include "runtime.h"

#include <dlfcn.h>

#include "core/backend.h"
#include "core/checks.h"
#include "core/fork.h"

namespace voxact {

using namespace detail;

namespace {

constexpr int kNotStarted = -1;
/// The fork depth of the process in which the engine started CUDA.
std::atomic<int> started_in = kNotStarted;

std::string version_text(int version) { return text(version / 1000, ".", version % 1000 / 10); }

/// 0 if there is no driver.
int driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

std::string cause_of(cudaError_t status) {
  const bool blames_driver = status == cudaErrorInsufficientDriver ||
                             status == cudaErrorCallRequiresNewerDriver ||
                             status == cudaErrorUnsupportedPtxVersion;
  if (!blames_driver) return cudaGetErrorString(status);
  const int driver = driver_version();
  if (driver == 0) return "no NVIDIA driver was found";
  return text("the NVIDIA driver supports CUDA ", version_text(driver),
              ", but this build of Voxact needs CUDA ", version_text(CUDART_VERSION),
              "; update the driver, or build Voxact with the toolkit of CUDA ",
              version_text(driver));
}

/// Makes what may be the process's first CUDA call.
cudaError_t start(cudaError_t (*query)(int*), int& answer) {
  int started = started_in;
  const bool first =
      started == kNotStarted && started_in.compare_exchange_strong(started, fork_depth());
  if (!first && started != fork_depth()) {
    throw DeviceError(
        "CUDA cannot run in a process that was forked after CUDA had started; start the process "
        "with spawn, or keep its work on the CPU");
  }
  const cudaError_t status = query(&answer);
  if (first && status != cudaSuccess) started_in = kNotStarted;
  return status;
}

/// The runtime can go back only to a device, and creates a context there if it has none. The
/// driver can go back to no context at all.
class DriverContexts {
 public:
  /// The runtime has loaded the driver.
  static const DriverContexts& loaded() noexcept {
    static const DriverContexts kInstance;
    return kInstance;
  }

  [[nodiscard]] void* current() const {
    if (get_ == nullptr || set_ == nullptr)
      throw DeviceError("libcuda.so.1 could not be loaded, or is not NVIDIA's driver");
    void* context = nullptr;
    get_(&context);
    return context;
  }

  void make_current(void* context) const { set_(context); }

 private:
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(library_ != nullptr ? dlsym(library_, symbol) : nullptr);
  }

  void* library_ = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  int (*get_)(void**) = find<int(void**)>("cuCtxGetCurrent");
  int (*set_)(void*) = find<int(void*)>("cuCtxSetCurrent");
};

}  // namespace

int cuda_device_count() {
  int count = 0;
  const cudaError_t status = start(cudaGetDeviceCount, count);
  // The runtime reports a missing driver as an old one.
  if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary ||
      (status == cudaErrorInsufficientDriver && driver_version() == 0)) {
    cudaGetLastError();
    return 0;
  }
  gpu::check(status, "starting CUDA");
  return count;
}

std::string detail::cuda_build_info() {
  return text("CPU and CUDA ", version_text(CUDART_VERSION),
              " (architectures " VOXACT_CUDA_ARCHITECTURES ")");
}

namespace detail::gpu {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  const std::string message = text(what, " failed: ", cause_of(status));
  // Reading the error clears it, so that it cannot surface again in a later call.
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw DeviceError(message);
}

DeviceGuard::DeviceGuard(int device) {
  int current = 0;
  check(start(cudaGetDevice, current), "starting CUDA");
  void* const context = DriverContexts::loaded().current();
  if (context != nullptr && current == device) return;
  if (const cudaError_t status = cudaSetDevice(device); status != cudaSuccess)
    check(status, text("selecting cuda:", device));
  // A thread with no context is on GPU 0 already, so that GPU's context may stay.
  if (context != nullptr || device != 0) previous_ = context;
}

DeviceGuard::~DeviceGuard() {
  if (previous_) DriverContexts::loaded().make_current(*previous_);
}

void when_cuda_is_up(int device, const std::function<void()>& release) noexcept try {
  const DeviceGuard guard(device);
  // In the default mode, freeing or waiting would break a capture on any thread.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "relaxing the capture mode");
  release();
  cudaThreadExchangeStreamCaptureMode(&mode);
  cudaGetLastError();
} catch (const std::exception&) {
  return;
}

}  // namespace detail::gpu
}  // namespace voxact
