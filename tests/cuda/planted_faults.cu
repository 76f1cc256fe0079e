// One fault for each of racecheck, initcheck and synccheck, to show that their set-up sees it.
#include <cuda_runtime_api.h>

#include <string_view>

namespace voxact {

__global__ void race(int* out) {
  __shared__ volatile int shared[64];
  shared[threadIdx.x] = threadIdx.x;
  out[threadIdx.x] = shared[63 - threadIdx.x];
}

__global__ void read_unwritten(int* out) { out[threadIdx.x] += 1; }

__global__ void wait_outside_the_mask(int* out, unsigned mask) {
  if (threadIdx.x > 16) return;
  __syncwarp(mask);
  out[threadIdx.x] = 0;
}

}  // namespace voxact

int main(int count, char** arguments) {
  using namespace voxact;
  const std::string_view tool = count > 1 ? arguments[1] : "";
  // The tests' memory comes from the pool too, where a block may have been written before.
  int* memory = nullptr;
  cudaMallocAsync(&memory, 256, nullptr);
  cudaMemsetAsync(memory, 0, 256, nullptr);
  cudaFreeAsync(memory, nullptr);
  cudaMallocAsync(&memory, 256, nullptr);
  if (tool == "racecheck") race<<<1, 64>>>(memory);
  if (tool == "initcheck") read_unwritten<<<1, 64>>>(memory);
  if (tool == "synccheck") wait_outside_the_mask<<<1, 32>>>(memory, 0xffff);
  return cudaDeviceSynchronize();
}
