// The mma.sync path: the four warps of a group each take 32 of its rows and half the columns.
#include <type_traits>

#include "conv/kernel.cuh"

namespace voxact::detail::gpu {
namespace {

/// A float32 as two TF32 values, whose sum is within 2^-21 of it.
struct Split {
  std::uint32_t high[4];
  std::uint32_t low[4];

  __device__ explicit Split(const std::uint32_t (&values)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float value = __uint_as_float(values[i]);
      high[i] = ptx::round_to_tf32(value);
      low[i] = __float_as_uint(value - __uint_as_float(high[i]));
    }
  }
};

/// `kExact` is for float32: three TF32 products then stand for each float32 one.
template <class StageType, bool kExact>
struct Warps {
  using Stage = StageType;
  using Element = typename Stage::Element;
  [[maybe_unused]] static constexpr int kWarpRows = 32;  // Before sm_80, the kernel is empty.
  static constexpr int kWarpColumns = Stage::kColumns / 2;
  static constexpr int kBlocksPerMultiprocessor = 2;

  float sums[kWarpColumns] = {};
  float corrections[kExact ? kWarpColumns : 1] = {};

  static __device__ int first_row() { return threadIdx.x / 32 % 2 * kWarpRows; }
  static __device__ int first_column() { return threadIdx.x / 64 % 2 * kWarpColumns; }
  static __device__ void publish_copies() {}

  template <class Fill>
  __device__ __forceinline__ void step(std::uint32_t rows, std::uint32_t weights, bool wanted,
                                       const Fill& fill) {
    fill();
    if (!wanted) return;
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
          multiply((half * kWarpColumns + column) / 2, a[half], b);
      }
    }
  }

  __device__ __forceinline__ void finish() {
    if constexpr (kExact) {
      // The low half of an infinity is NaN, and must not spoil an infinite sum.
#pragma unroll
      for (int i = 0; i < kWarpColumns; ++i) sums[i] += isfinite(sums[i]) ? corrections[i] : 0.0F;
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

  /// Adds 16 rows by 16 columns to the eight sums from `at`.
  __device__ __forceinline__ void multiply(int at, const std::uint32_t (&a)[4],
                                           const std::uint32_t (&b)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      float* const to = sums + at + 2 * i;
      if constexpr (std::is_same_v<Element, Float16>) {
        ptx::mma_float16(to, a, b[i], b[i + 1]);
      } else if constexpr (std::is_same_v<Element, BFloat16>) {
        ptx::mma_bfloat16(to, a, b[i], b[i + 1]);
      } else if constexpr (!kExact) {
        const Split weights(b);
        ptx::mma_tf32(to, Split(a).high, weights.high[i], weights.high[i + 1]);
      } else {
        const Split rows(a);
        const Split weights(b);
        ptx::mma_tf32(corrections + at + 2 * i, rows.low, weights.high[i], weights.high[i + 1]);
        ptx::mma_tf32(corrections + at + 2 * i, rows.high, weights.low[i], weights.low[i + 1]);
        // Tensor cores truncate as they accumulate, so the long sum is made outside them.
        float product[4] = {};
        ptx::mma_tf32(product, rows.high, weights.high[i], weights.high[i + 1]);
#pragma unroll
        for (int j = 0; j < 4; ++j) to[j] += product[j];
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
    launch_listed<PlainWarps, Element, kMmaSyncTiles>(launch);
  } else if (launch.allow_tf32) {
    launch_listed<PlainWarps, float, kFloat32Tiles>(launch);
  } else {
    launch_listed<ExactWarps, float, kFloat32Tiles>(launch);
  }
}

template void launch_mma_sync<Float16>(const FusedLaunch&);
template void launch_mma_sync<BFloat16>(const FusedLaunch&);
template void launch_mma_sync<float>(const FusedLaunch&);

}  // namespace voxact::detail::gpu
