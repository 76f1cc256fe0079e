// Stands in for cuda/ in a CPU-only build.
#include "core/backend.h"
#include "core/checks.h"
#include "core/free_memory.h"

namespace voxact {

int cuda_device_count() { return 0; }

std::int64_t detail::free_gpu_memory(int /*device*/) { return 0; }

std::string detail::cuda_build_info() { return "CPU-only build (no CUDA)"; }

std::unique_ptr<detail::Backend> detail::make_cuda_backend(const Context& context) {
  throw DeviceError(text("cannot run on ", context.device,
                         ": this is a CPU-only build of Voxact; rebuild with -DVOXACT_CUDA=ON"));
}

}  // namespace voxact
