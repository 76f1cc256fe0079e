#include <algorithm>
#include <array>
#include <cstring>

#include "steps.cuh"
#include "steps/step_list.h"

namespace voxact::detail::gpu {
namespace {

using InlineBytes = std::array<std::byte, kInlineUploadBytes>;

__global__ void write_bytes(std::byte* to, const __grid_constant__ InlineBytes bytes, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) to[index] = bytes[index];
}

/// An item is a word, or what is left of the last one.
struct ClearWords {
  std::byte* to;
  std::int64_t bytes;

  static constexpr std::int64_t kWord = sizeof(Word64);

  __device__ void operator()(std::int64_t item, int /*plane*/) const {
    if ((item + 1) * kWord <= bytes) {
      reinterpret_cast<Word64*>(to)[item] = 0;
      return;
    }
    for (std::int64_t at = item * kWord; at < bytes; ++at) to[at] = std::byte{0};
  }
};

}  // namespace

bool launch_step(const Step& step, std::int64_t items, int planes, const Backend& backend) {
  return launch_any<128, Steps>(step, items, planes, backend);
}

void launch_upload(void* to, const void* from, std::size_t bytes, const Backend& backend) {
  for (std::size_t done = 0; done < bytes; done += kInlineUploadBytes) {
    const int count = static_cast<int>(std::min(bytes - done, kInlineUploadBytes));
    InlineBytes copy = {};
    std::memcpy(copy.data(), static_cast<const std::byte*>(from) + done, count);
    launch(write_bytes, {"an upload", ceil_div(count, 32), 32}, backend,
           static_cast<std::byte*>(to) + done, copy, count);
  }
}

void launch_clear(void* memory, std::size_t bytes, const Backend& backend) {
  const ClearWords clear{static_cast<std::byte*>(memory), static_cast<std::int64_t>(bytes)};
  launch_any<256, StepList<ClearWords>>(Step::of(clear), ceil_div(clear.bytes, ClearWords::kWord),
                                        1, backend);
}

cudaError_t query_loaded_code(cudaFuncAttributes& attributes) {
  return cudaFuncGetAttributes(&attributes, write_bytes);
}

}  // namespace voxact::detail::gpu
