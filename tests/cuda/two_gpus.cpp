#include "cuda/two_gpus.h"

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <source_location>

#include "maps/site_steps.h"

namespace voxact::test {

TwoGpus& two_gpus() {
  static TwoGpus gpus;
  return gpus;
}

namespace {

cudaError_t work(void* stream = two_gpus().stream,
                 std::source_location call = std::source_location::current()) {
  TwoGpus& gpus = two_gpus();
  if (gpus.current != gpus.home || stream != gpus.stream)
    gpus.strays.emplace_back(call.function_name());
  return cudaSuccess;
}

template <class T>
cudaError_t answer(T* to, T value) {
  *to = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, misc-unused-parameters): the linker sets these names.
extern "C" {

cudaError_t __wrap_cudaGetDeviceCount(int* count) { return answer(count, 2); }
cudaError_t __wrap_cudaGetDevice(int* device) { return answer(device, two_gpus().current); }
cudaError_t __wrap_cudaSetDevice(int device) {
  return device < 2 ? answer(&two_gpus().current, device) : cudaErrorInvalidDevice;
}
cudaError_t __wrap_cudaGetLastError() { return cudaSuccess; }

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return answer(value, two_gpus().too_new ? 15 : 9);
    case cudaDevAttrComputeCapabilityMinor: return answer(value, 0);
    case cudaDevAttrMultiProcessorCount: return answer(value, 132);
    default: return answer(value, 227 << 10);
  }
}
cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return two_gpus().too_new ? cudaErrorNoKernelImageForDevice : work();
}
cudaError_t __wrap_cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return work(); }

cudaError_t __wrap_cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
  ++two_gpus().live_allocations;
  *memory = std::memset(std::aligned_alloc(256, detail::round_up(bytes, 256)), 0, bytes);
  return work(stream);
}
cudaError_t __wrap_cudaFreeAsync(void* memory, cudaStream_t stream) {
  --two_gpus().live_allocations;
  std::free(memory);
  return work(stream);
}
cudaError_t __wrap_cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  std::memset(to, value, bytes);
  return work(stream);
}
cudaError_t __wrap_cudaMemcpyAsync(void* to, const void* from, std::size_t bytes,
                                   cudaMemcpyKind kind, cudaStream_t stream) {
  std::memcpy(to, from, bytes);
  if (kind == cudaMemcpyDeviceToHost && bytes == sizeof(detail::SiteHeader))
    static_cast<detail::SiteHeader*>(to)->count = two_gpus().rows;
  return work(stream);
}

cudaError_t __wrap_cudaEventCreateWithFlags(cudaEvent_t*, unsigned) { return work(); }
cudaError_t __wrap_cudaEventRecord(cudaEvent_t, cudaStream_t stream) { return work(stream); }
cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t stream) { return work(stream); }
cudaError_t __wrap_cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus*) {
  return work(stream);
}

cudaError_t __wrap_cudaLaunchKernel(const void*, dim3, dim3, void**, std::size_t,
                                    cudaStream_t stream) {
  ++two_gpus().launches;
  return work(stream);
}

cudaError_t __wrap_cudaGraphCreate(cudaGraph_t*, unsigned) { return work(); }
cudaError_t __wrap_cudaGraphAddKernelNode(cudaGraphNode_t*, cudaGraph_t, const cudaGraphNode_t*,
                                          std::size_t, const cudaKernelNodeParams*) {
  return work();
}
cudaError_t __wrap_cudaGraphInstantiateWithFlags(cudaGraphExec_t*, cudaGraph_t,
                                                 unsigned long long) {
  return work();
}
cudaError_t __wrap_cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) {
  ++two_gpus().launches;
  return work(stream);
}
}
// NOLINTEND(bugprone-reserved-identifier, misc-unused-parameters)

}  // namespace voxact::test
