// float32 products on wgmma, which multiplies only TF32.
#pragma once

#include <cstdint>

#include "conv/wgmma_ptx.cuh"

namespace voxact::detail::gpu {

/// A float32 as two TF32 values, whose sum is within 2^-21 of it; or, if not `kExact`, as one.
template <bool kExact>
__device__ __forceinline__ void split(std::uint32_t bits, std::uint32_t& high, std::uint32_t& low) {
  const float value = __uint_as_float(bits);
  const std::uint32_t rounded = bits + 0x1000 & ~0x1fffU;
  if constexpr (kExact) {
    // An infinity goes in the low part, over a high part of 1 with its sign. A low part is never
    // multiplied by another, whose zero or opposite sign would turn the product into NaN.
    high = isfinite(__uint_as_float(rounded)) ? rounded : __float_as_uint(copysignf(1, value));
    low = __float_as_uint(value - __uint_as_float(high));
  } else {
    high = isnan(value) ? 0x7fffffffU : rounded;
  }
}

/// sums += left right, for 64 rows and a depth of 32, and waits for it. `left` is the fragments of
/// four slices of the depth. `right` is the address of a panel of high parts with a row for each
/// column, which a panel of low parts follows if `kExact`.
template <bool kExact, int kCount>
__device__ __forceinline__ void multiply_float32(float (&sums)[kCount],
                                                 const std::uint32_t (&left)[4][4],
                                                 std::uint32_t right) {
  std::uint32_t high[4][4];
  std::uint32_t low[4][4];
#pragma unroll
  for (int slice = 0; slice < 4; ++slice) {
#pragma unroll
    for (int i = 0; i < 4; ++i) split<kExact>(left[slice][i], high[slice][i], low[slice][i]);
    ptx::pin(high[slice]);
    if constexpr (kExact) ptx::pin(low[slice]);
  }
  const std::uint64_t highs = ptx::describe<128>(right);
  constexpr int kSlice = 32 / 16;
  if constexpr (!kExact) {
    ptx::begin_wgmma();
#pragma unroll
    for (int i = 0; i < 4; ++i) ptx::wgmma_tf32<true>(sums, high[i], highs + i * kSlice);
    ptx::commit_wgmma();
    ptx::wait_wgmma();
    ptx::pin(sums);
  } else {
    // Tensor cores truncate as they accumulate, which shrinks a long sum. So they sum only two
    // slices at a time, with the small products first.
    const std::uint64_t lows = highs + 2 * kCount * 128 / 16;
#pragma unroll
    for (int first = 0; first < 4; first += 2) {
      const int second = first + 1;
      float part[kCount];
      ptx::begin_wgmma();
      ptx::wgmma_tf32<false>(part, low[first], highs + first * kSlice);
      ptx::wgmma_tf32<true>(part, low[second], highs + second * kSlice);
      ptx::wgmma_tf32<true>(part, high[first], lows + first * kSlice);
      ptx::wgmma_tf32<true>(part, high[second], lows + second * kSlice);
      ptx::wgmma_tf32<true>(part, high[first], highs + first * kSlice);
      ptx::wgmma_tf32<true>(part, high[second], highs + second * kSlice);
      ptx::commit_wgmma();
      ptx::wait_wgmma();
      ptx::pin(part);
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] += part[i];
      ptx::pin(sums);
    }
  }
}

}  // namespace voxact::detail::gpu
