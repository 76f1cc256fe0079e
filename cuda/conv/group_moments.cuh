// The epilogue's share of a convolution's moments.
#pragma once

#include "conv/epilogue.cuh"

namespace voxact::detail::gpu {

/// Measures the rounded results of one group, which are staged in rows of `kPitch` elements and
/// start at `column`. The group's four warps all call this, after a barrier.
///
/// A warp takes eight columns at a time, and a lane two of them in every eighth row. That order is
/// the same for every tile. Sums are about the group's first row, since padding comes last.
template <class Element, int kColumns, int kPitch>
__device__ __forceinline__ void measure_group(const Element* staging, const Row* rows, int group,
                                              int column, const FusedOutput& to) {
  using Two = TwoElements<Element>;
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32 % 4;
  const int live = __popc(__ballot_sync(~0U, rows[lane] != kNoRow)) +
                   __popc(__ballot_sync(~0U, rows[32 + lane] != kNoRow));
  if (column == 0 && warp == 0 && lane == 0) to.moments.rows[group] = live;
  const float share = __frcp_rn(static_cast<float>(max(live, 1)));
#pragma unroll 1
  for (int first = warp * 8; first < kColumns; first += 32) {
    const int across = first + lane % 4 * 2;
    const auto staged = [&](int row) {
      const Two two = *reinterpret_cast<const Two*>(staging + row * kPitch + across);
      return float2{static_cast<float>(two.low), static_cast<float>(two.high)};
    };
    const float2 pivot = staged(0);
    float sums[4] = {};  // Of each column's distances, and then of their squares.
#pragma unroll
    for (int down = 0; down < kGroupRows; down += 8) {
      const float2 value = staged(down + lane / 4);
      if (down + lane / 4 >= live) continue;
      const float distances[] = {value.x - pivot.x, value.y - pivot.y};
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        sums[j] += distances[j];
        sums[2 + j] = fmaf(distances[j], distances[j], sums[2 + j]);
      }
    }
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) {
#pragma unroll
      for (float& sum : sums) sum += __shfl_xor_sync(~0U, sum, distance);
    }
    if (lane >= 4 || column + across >= to.channels) continue;
    const float shifts[] = {__fmul_rn(sums[0], share), __fmul_rn(sums[1], share)};
    to.moments.at(group, column + across) = {
        {pivot.x + shifts[0], pivot.y + shifts[1]},
        {fmaf(-shifts[0], sums[0], sums[2]), fmaf(-shifts[1], sums[1], sums[3])}};
  }
}

}  // namespace voxact::detail::gpu
