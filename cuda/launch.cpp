#include "launch.h"

#include "core/checks.h"
#include "graph.h"
#include "runtime.h"

namespace voxact::detail::gpu {

bool is_being_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "querying the stream");
  return status != cudaStreamCaptureStatusNone;
}

void submit(const void* kernel, const Launch& shape, void** arguments, const Backend& backend) {
  if (Capture* const capture = backend.capture())
    return static_cast<Graph*>(capture)->add(kernel, shape, arguments);
  const cudaError_t status = cudaLaunchKernel(kernel, shape.blocks, shape.threads, arguments,
                                              shape.shared_bytes, stream_of(backend));
  if (status != cudaSuccess) check(status, text("launching ", shape.what));
}

}  // namespace voxact::detail::gpu
