// A ring of stages in shared memory, which one warpgroup fills and two multiply.
//
// Each stage has a barrier that says it is full and one that says it is empty, so no warp waits for
// anything but the stage that it needs next.
#pragma once

#include <cstdint>

#include "conv/ptx.cuh"
#include "conv/ring_ptx.cuh"
#include "conv/swizzle.cuh"
#include "conv/wgmma_ptx.cuh"

namespace voxact::detail::gpu {

inline constexpr int kConsumers = 2;
inline constexpr int kRingThreads = (1 + kConsumers) * kGroupThreads;
/// Of a row in a panel: the span of the widest swizzle.
inline constexpr int kLineBytes = 128;
inline constexpr int kPanelBytes = 64 * kLineBytes;

/// The shuffle tells the compiler that a warp agrees on `value`, so that it can use the uniform
/// registers which barriers, tensor copies and wgmma take their addresses from.
template <class T>
__device__ __forceinline__ T uniform(T value) {
  return __shfl_sync(~0U, value, 0);
}

/// One thread's place in the ring.
template <int kStages, int kStageBytes>
class Ring {
 public:
  static constexpr int kBytes = kStages * (kStageBytes + 16);
  static_assert(kStageBytes % 1024 == 0, "the swizzle repeats every 1 KiB");

  /// The whole block makes this together. A stage is full after `arrivals`.
  __device__ Ring(const void* shared, int arrivals) : first_(ptx::shared_address(shared)) {
    if (threadIdx.x == 0) {
      for (int at = 0; at < kStages; ++at, advance()) {
        ptx::init_barrier(full(), arrivals);
        ptx::init_barrier(empty(), kConsumers * kGroupThreads);
      }
      ptx::publish_barriers();
    }
    __syncthreads();
    at_ = 0;
    parity_ = 0;
  }

  /// Waits for the next stage to be empty, and calls `work(stage, full barrier)` to start filling
  /// it.
  template <class Work>
  __device__ __forceinline__ void fill(const Work& work) {
    ptx::wait_barrier(empty(), parity_ ^ 1);
    work(stage(), full());
    ptx::arrive_after_copies(full());
    advance();
  }

  /// Calls `multiply(stage)` for the next `iterations` stages. With `kInFlight`, that only starts a
  /// product, and the last one is still running on return.
  template <bool kInFlight, class Multiply>
  __device__ __forceinline__ void consume(int iterations, const Multiply& multiply) {
#pragma unroll 1
    for (int iteration = 0; iteration < iterations; ++iteration, advance()) {
      ptx::wait_barrier(full(), parity_);
      ptx::fence_shared_for_wgmma();
      multiply(stage());
      if constexpr (kInFlight) {
        ptx::wait_wgmma<1>();
        release(held_);
        held_ = empty();
      } else {
        release(empty());
      }
    }
  }

  /// Waits for the product that is still running.
  __device__ __forceinline__ void drain() {
    ptx::wait_wgmma();
    release(held_);
    held_ = kNone;
  }

  /// Lets stages that are only for the other consumer go by.
  __device__ __forceinline__ void skip(int iterations) {
    drain();
#pragma unroll 1
    for (int iteration = 0; iteration < iterations; ++iteration, advance()) {
      ptx::wait_barrier(full(), parity_);
      release(empty());
    }
  }

 private:
  static constexpr std::uint32_t kNone = 0;

  __device__ std::uint32_t stage() const { return first_ + at_ * kStageBytes; }
  __device__ std::uint32_t full() const { return first_ + kStages * kStageBytes + at_ * 16; }
  __device__ std::uint32_t empty() const { return full() + 8; }

  __device__ void advance() {
    if (++at_ < kStages) return;
    at_ = 0;
    parity_ ^= 1;
  }

  /// Each thread arrives for its own reads. One for a warp would do, but racecheck cannot follow
  /// that.
  static __device__ __forceinline__ void release(std::uint32_t barrier) {
    if (barrier != kNone) ptx::arrive(barrier);
  }

  std::uint32_t first_;
  int at_ = 0;
  std::uint32_t parity_ = 0;
  std::uint32_t held_ = kNone;  ///< The empty barrier of the stage that a running product reads.
};

/// Runs `produce()` in the first warpgroup, which keeps `kProducerRegisters`, and `consume(index)`
/// in the others, which get the rest.
template <int kProducerRegisters, class Produce, class Consume>
__device__ __forceinline__ void take_roles(const Produce& produce, const Consume& consume) {
  constexpr int kAtLaunch = 65536 / kRingThreads / 8 * 8;
  const int warpgroup = uniform(threadIdx.x / kGroupThreads);
  if (warpgroup == 0) {
    ptx::lower_registers<kProducerRegisters>();
    produce();
    ptx::commit_copies();
    ptx::wait_copies<0>();
  } else {
    ptx::raise_registers<kAtLaunch + (kAtLaunch - kProducerRegisters) / kConsumers>();
    consume(warpgroup - 1);
  }
}

}  // namespace voxact::detail::gpu
