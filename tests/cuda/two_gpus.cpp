#include "cuda/two_gpus.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <source_location>
#include <string_view>
#include <utility>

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
  if (gpus.current != gpus.home ||
      (stream != gpus.stream && (stream == nullptr || stream != gpus.visitor)))
    gpus.strays.emplace_back(call.function_name());
  return cudaSuccess;
}

cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

/// Work that CUDA forbids during another's capture, unless the thread has relaxed its mode.
cudaError_t unsafe_work(void* stream = two_gpus().stream,
                        std::source_location call = std::source_location::current()) {
  if (two_gpus().capturing && capture_mode != cudaStreamCaptureModeRelaxed)
    two_gpus().strays.emplace_back(call.function_name());
  return work(stream, call);
}

cudaError_t started() {
  return two_gpus().driver_version / 1000 < CUDART_VERSION / 1000 ? cudaErrorInsufficientDriver
                                                                  : cudaSuccess;
}

/// A context is the address of its GPU's number.
std::array<int, 2> contexts{0, 1};

int get_context(void** context) {
  *context = two_gpus().current < 0 ? nullptr : &contexts.at(two_gpus().current);
  return 0;
}

int set_context(void* context) {
  two_gpus().current = context == nullptr ? -1 : *static_cast<int*>(context);
  return 0;
}

void* allocate(std::size_t bytes) {
  ++two_gpus().live_allocations;
  return std::memset(std::aligned_alloc(256, detail::round_up(bytes, 256)), 0, bytes);
}

void release(void* memory) {
  --two_gpus().live_allocations;
  std::free(memory);
}

/// An event is the stream on which it was last recorded.
void*& stream_in(cudaEvent_t event) { return *reinterpret_cast<void**>(event); }

template <class T>
cudaError_t answer(T* to, T value) {
  *to = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, misc-unused-parameters): the linker sets these names.
extern "C" {

void* __real_dlopen(const char* name, int mode);
void* __real_dlsym(void* library, const char* symbol);

void* __wrap_dlopen(const char* name, int mode) {
  return name != nullptr && std::string_view(name) == "libcuda.so.1" ? &contexts
                                                                     : __real_dlopen(name, mode);
}
void* __wrap_dlsym(void* library, const char* symbol) {
  if (library != &contexts) return __real_dlsym(library, symbol);
  if (std::string_view(symbol) == "cuCtxGetCurrent") return reinterpret_cast<void*>(get_context);
  if (std::string_view(symbol) == "cuCtxSetCurrent") return reinterpret_cast<void*>(set_context);
  return nullptr;
}

cudaError_t __wrap_cudaDriverGetVersion(int* version) {
  return answer(version, two_gpus().driver_version);
}
cudaError_t __wrap_cudaGetDeviceCount(int* count) {
  *count = 2;
  return started();
}
cudaError_t __wrap_cudaGetDevice(int* device) {
  *device = std::max(two_gpus().current, 0);
  return started();
}
cudaError_t __wrap_cudaSetDevice(int device) {
  if (device >= 2) return cudaErrorInvalidDevice;
  two_gpus().contexts.insert(device);
  return answer(&two_gpus().current, device);
}
cudaError_t __wrap_cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}
cudaError_t __wrap_cudaGetLastError() { return cudaSuccess; }

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return answer(value, two_gpus().too_new ? 15 : 9);
    case cudaDevAttrComputeCapabilityMinor: return answer(value, 0);
    case cudaDevAttrMultiProcessorCount: return answer(value, 132);
    case cudaDevAttrMemoryPoolsSupported: return answer(value, two_gpus().has_pools ? 1 : 0);
    default: return answer(value, 227 << 10);
  }
}
cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return two_gpus().too_new ? cudaErrorNoKernelImageForDevice : work();
}
cudaError_t __wrap_cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return work(); }

cudaError_t __wrap_cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
  if (!two_gpus().has_pools) return cudaErrorNotSupported;
  *memory = allocate(bytes);
  return work(stream);
}
cudaError_t __wrap_cudaFreeAsync(void* memory, cudaStream_t stream) {
  if (!two_gpus().has_pools) return cudaErrorNotSupported;
  release(memory);
  return unsafe_work(stream);
}
cudaError_t __wrap_cudaMalloc(void** memory, std::size_t bytes) {
  *memory = allocate(bytes);
  return work();
}
cudaError_t __wrap_cudaFree(void* memory) {
  release(memory);
  return unsafe_work();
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

cudaError_t __wrap_cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = static_cast<cudaEvent_t>(allocate(sizeof(void*)));
  return work();
}
cudaError_t __wrap_cudaEventDestroy(cudaEvent_t event) {
  release(event);
  return work();
}
cudaError_t __wrap_cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  stream_in(event) = stream;
  return work(stream);
}
cudaError_t __wrap_cudaEventSynchronize(cudaEvent_t event) {
  two_gpus().awaited.push_back(stream_in(event));
  return unsafe_work();
}
cudaError_t __wrap_cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t, unsigned) {
  return work(stream);
}
cudaError_t __wrap_cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = static_cast<cudaStream_t>(two_gpus().stream);
  return work();
}
cudaError_t __wrap_cudaStreamDestroy(cudaStream_t stream) { return work(stream); }
cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t stream) { return unsafe_work(stream); }
cudaError_t __wrap_cudaDeviceSynchronize() {
  if (two_gpus().capturing) two_gpus().strays.emplace_back("cudaDeviceSynchronize");
  return work();
}
cudaError_t __wrap_cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  *id = reinterpret_cast<std::uintptr_t>(stream);
  return work(stream);
}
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
cudaError_t __wrap_cudaGraphAddEventRecordNode(cudaGraphNode_t*, cudaGraph_t,
                                               const cudaGraphNode_t*, std::size_t, cudaEvent_t) {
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
