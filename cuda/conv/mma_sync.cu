// The mma.sync path: the four warps of a group each take 32 of its rows and half the columns.
#include <type_traits>

#include "conv/kernel.cuh"
#include "conv/warp_sums.cuh"
#include "ops/tiles_sm80.h"

namespace voxact::detail::gpu {
namespace {

template <class StageType, bool kExact>
struct Warps : WarpSums<typename StageType::Element, kExact, StageType::kColumns / 2> {
  using Stage = StageType;
  using Element = typename Stage::Element;
  static constexpr int kWarpRows = 32;
  static constexpr int kWarpColumns = Stage::kColumns / 2;
  static constexpr int kBlocksPerMultiprocessor = 2;

  static __device__ int first_row() { return threadIdx.x / 32 % 2 * kWarpRows; }
  static __device__ int first_column() { return threadIdx.x / 64 % 2 * kWarpColumns; }
  static __device__ void publish_copies() {}

  /// The copies that `fill` starts run while the warp multiplies.
  template <class Multiply, class Fill>
  static __device__ __forceinline__ void overlap(const Multiply& multiply, const Fill& fill) {
    fill();
    multiply();
  }

  __device__ __forceinline__ void multiply_stage(std::uint32_t rows, std::uint32_t weights) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int slice = 0; slice < Stage::kDepthBytes / 32; ++slice) {
      std::uint32_t a[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ptx::load_matrices(a[half],
                           rows + swizzled<Stage::kDepthBytes>(first_row() + half * 16 + lane % 16,
                                                               slice * 2 + lane / 16));
      }
#pragma unroll
      for (int column = 0; column < kWarpColumns; column += 16) {
        std::uint32_t b[4];
        load_weights(b, weights, slice, first_column() + column);
#pragma unroll
        for (int half = 0; half < 2; ++half)
          this->multiply((half * kWarpColumns + column) / 2, a[half], b);
      }
    }
  }

 private:
  /// The fragments of 16 columns for one 32-byte slice of the depth.
  static __device__ __forceinline__ void load_weights(std::uint32_t (&b)[4], std::uint32_t weights,
                                                      int slice, int column) {
    constexpr int kRowBytes = Stage::kWeightRowBytes;
    const int lane = threadIdx.x % 32;
    const auto in_out = [&](int row, int at) {
      const int byte = at * Stage::kElementBytes;
      return weights + byte / kRowBytes * Stage::kPanelBytes +
             swizzled<kRowBytes>(row, byte % kRowBytes / 16) + byte % 16;
    };
    if constexpr (!Stage::kInOut) {
      ptx::load_matrices(b, weights + swizzled<kRowBytes>(column + lane / 16 * 8 + lane % 8,
                                                          slice * 2 + lane / 8 % 2));
    } else if constexpr (Stage::kElementBytes == 2) {
      ptx::load_matrices_transposed(b, in_out(slice * 16 + lane % 16, column + lane / 16 * 8));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        b[i] = ptx::load_shared(
            in_out(slice * 8 + i % 2 * 4 + lane % 4, column + i / 2 * 8 + lane / 4));
      }
    }
  }
};

template <class Stage>
using PlainWarps = Warps<Stage, false>;
template <class Stage>
using ExactWarps = Warps<Stage, true>;

}  // namespace

template <class Element>
void launch_mma_sync(const FusedLaunch& launch) {
  if constexpr (!std::is_same_v<Element, float>) {
    launch_listed<PlainWarps, Element, sm80::kTiles>(launch);
  } else if (launch.allow_tf32) {
    launch_listed<PlainWarps, float, sm80::kFloat32Tiles>(launch);
  } else {
    launch_listed<ExactWarps, float, sm80::kFloat32Tiles>(launch);
  }
}

template void launch_mma_sync<Float16>(const FusedLaunch&);
template void launch_mma_sync<BFloat16>(const FusedLaunch&);
template void launch_mma_sync<float>(const FusedLaunch&);

}  // namespace voxact::detail::gpu
