// Runs any step with a thread per item.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/step.h"
#include "launchers.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kThreads)
    run_step(const __grid_constant__ Body body, std::int64_t items) {
  const std::int64_t item = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (item < items) body(item, static_cast<int>(blockIdx.y));
}

using InlineBytes = std::array<std::byte, kInlineUploadBytes>;

__global__ void write_bytes(std::byte* to, const __grid_constant__ InlineBytes bytes, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) to[index] = bytes[index];
}

}  // namespace

void launch_step(const Step& step, std::int64_t items, int planes, const Backend& backend) {
  const dim3 grid(static_cast<unsigned>(ceil_div(items, kThreads)), planes);
  std::visit(
      [&](const auto& body) { run_step<<<grid, kThreads, 0, stream_of(backend)>>>(body, items); },
      static_cast<const AnyStep&>(step));
  check_launch("launching a step");
}

void launch_upload(void* to, const void* from, std::size_t bytes, const Backend& backend) {
  for (std::size_t done = 0; done < bytes; done += kInlineUploadBytes) {
    const int count = static_cast<int>(std::min(bytes - done, kInlineUploadBytes));
    InlineBytes copy = {};
    std::memcpy(copy.data(), static_cast<const std::byte*>(from) + done, count);
    write_bytes<<<ceil_div(count, 32), 32, 0, stream_of(backend)>>>(
        static_cast<std::byte*>(to) + done, copy, count);
  }
  check_launch("launching an upload");
}

cudaError_t query_loaded_code(cudaFuncAttributes& attributes) {
  return cudaFuncGetAttributes(&attributes, write_bytes);
}

}  // namespace voxact::detail::gpu
