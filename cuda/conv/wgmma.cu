// The wgmma path: a warpgroup multiplies its 64 rows by all of the tile's columns.
#include <algorithm>

#include "conv/kernel.cuh"
#include "conv/wgmma_ptx.cuh"
#include "ops/tiles_sm90.h"

namespace voxact::detail::gpu {
namespace {

template <class StageType>
struct Warpgroup {
  using Stage = StageType;
  using Element = typename Stage::Element;
  static constexpr int kWarpRows = 16;
  static constexpr int kWarpColumns = Stage::kColumns;
  /// As many as Hopper's shared memory takes, so that registers are not what limits them.
  static constexpr int kBlocksPerMultiprocessor =
      std::min(228 * 1024 / (Stage::kTile.shared_bytes(27) + 1024),
               65536 / (Stage::kThreads * (kWarpColumns / 2 + 48)));

  float sums[kWarpColumns / 2] = {};

  static __device__ int first_row() { return threadIdx.x / 32 % 4 * kWarpRows; }
  static __device__ int first_column() { return 0; }
  static __device__ void publish_copies() { ptx::fence_shared_for_wgmma(); }

  /// Only starts the product; `overlap` waits for it.
  __device__ __forceinline__ void multiply_stage(std::uint32_t rows, std::uint32_t weights) {
    ptx::pin(sums);
    ptx::begin_wgmma();
    // A depth of 16 is 32 bytes along a row, or 16 rows of [in][out] weights.
    constexpr int kWeightStride = Stage::kInOut ? 16 * Stage::kWeightRowBytes : 32;
    const std::uint64_t a = ptx::describe<Stage::kDepthBytes>(rows);
    const std::uint64_t b =
        ptx::describe<Stage::kWeightRowBytes, Stage::kInOut ? Stage::kPanelBytes : 16>(weights);
#pragma unroll
    for (int i = 0; i < Stage::kDepthBytes / 32; ++i) {
      ptx::wgmma<Element, false, Stage::kInOut>(sums, a + i * 32 / 16, b + i * kWeightStride / 16);
    }
    ptx::commit_wgmma();
  }

  /// Calls `fill` while the tensor cores work.
  template <class Multiply, class Fill>
  __device__ __forceinline__ void overlap(const Multiply& multiply, const Fill& fill) {
    multiply();
    fill();
    ptx::wait_wgmma();
    ptx::pin(sums);
  }

  __device__ void finish() {}
};

}  // namespace

template <class Element>
void launch_wgmma(const FusedLaunch& launch) {
  launch_listed<Warpgroup, Element, sm90::kTiles>(launch);
}

template void launch_wgmma<Float16>(const FusedLaunch&);
template void launch_wgmma<BFloat16>(const FusedLaunch&);

}  // namespace voxact::detail::gpu
