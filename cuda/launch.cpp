#include "launch.h"

#include "core/checks.h"
#include "graph.h"
#include "runtime.h"

namespace voxact::detail::gpu {

void submit(const void* kernel, const Launch& shape, void** arguments, const Backend& backend) {
  if (Recording* const recording = backend.recording())
    return static_cast<Graph*>(recording)->add(kernel, shape, arguments);
  const cudaError_t status = cudaLaunchKernel(kernel, shape.blocks, shape.threads, arguments,
                                              shape.shared_bytes, stream_of(backend));
  if (status != cudaSuccess) check(status, text("launching ", shape.what));
}

}  // namespace voxact::detail::gpu
