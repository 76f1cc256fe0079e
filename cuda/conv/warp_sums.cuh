// One warp's product on mma.sync, for each element type.
#pragma once

#include <type_traits>

#include "conv/ptx.cuh"
#include "core/element.h"

// Before sm_80 the kernels on this are empty, so their constants are unused. CUDA 12.1 warns of
// that even where they are marked [[maybe_unused]].
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace voxact::detail::gpu {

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

/// `kCount` sums of a thread. With `kExact`, three TF32 products stand for each float32 one.
template <class Element, bool kExact, int kCount>
struct WarpSums {
  float sums[kCount] = {};
  float corrections[kExact ? kCount : 1] = {};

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

  __device__ __forceinline__ void finish() {
    if constexpr (kExact) {
      // The low half of an infinity is NaN, and must not spoil an infinite sum.
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] += isfinite(sums[i]) ? corrections[i] : 0.0F;
    }
  }
};

}  // namespace voxact::detail::gpu
