#include "conv/group_moments.h"
#include "launch.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = 1024;
constexpr int kWarps = kThreads / 32;
constexpr int kBatch = 6;  // Groups that a thread has in flight.

/// Of distances from a pivot, and of their squares, in two columns.
struct Sums {
  float first[2];
  float second[2];

  /// Over the lanes of a warp that have the same parity.
  __device__ __forceinline__ void add_lanes() {
#pragma unroll
    for (int distance = 16; distance > 1; distance /= 2) {
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        first[j] += __shfl_xor_sync(~0U, first[j], distance);
        second[j] += __shfl_xor_sync(~0U, second[j], distance);
      }
    }
  }
};

/// A block for each band. Even threads take its first two columns, and odd ones the others. Sums
/// are about the first group's mean, so a large mean costs no precision.
__global__ void __launch_bounds__(kThreads)
    combine_groups(const GroupMoments from, const Row* live_rows, int channels,
                   const ColumnMoments to) {
  __shared__ Sums of_warps[kWarps][2];
  const int side = threadIdx.x % 2;
  const int column = blockIdx.x * GroupMoments::kBand + side * 2;
  const Row rows = *live_rows;
  const int groups = column < channels ? round_up(rows, kTileRows) / kGroupRows : 0;
  const TwoMoments pivot = groups > 0 ? from.at(0, column) : TwoMoments{};
  Sums sums = {};
#pragma unroll 1
  for (int first = threadIdx.x / 2; first < groups; first += kBatch * kThreads / 2) {
    TwoMoments loaded[kBatch] = {};
    Row counts[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int group = first + i * kThreads / 2;
      if (group >= groups) continue;
      loaded[i] = from.at(group, column);
      counts[i] = from.rows[group];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float distance = counts[i] > 0 ? loaded[i].mean[j] - pivot.mean[j] : 0;
        const float weighted = distance * static_cast<float>(counts[i]);
        sums.first[j] += weighted;
        sums.second[j] += fmaf(weighted, distance, loaded[i].spread[j]);
      }
    }
  }

  // Add up the threads, and then the warps.
  sums.add_lanes();
  if (threadIdx.x % 32 < 2) of_warps[threadIdx.x / 32][side] = sums;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  const Sums& low = of_warps[threadIdx.x / 2][side];
  const Sums& high = of_warps[kWarps / 2 + threadIdx.x / 2][side];
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    sums.first[j] = low.first[j] + high.first[j];
    sums.second[j] = low.second[j] + high.second[j];
  }
  sums.add_lanes();

  // Each of four threads writes a column.
  const bool odd = threadIdx.x >= 2;
  const int own = column + (odd ? 1 : 0);
  if (threadIdx.x >= GroupMoments::kBand || own >= channels) return;
  const auto count = static_cast<float>(max(rows, 1));
  const float sum = odd ? sums.first[1] : sums.first[0];
  const float variance = ((odd ? sums.second[1] : sums.second[0]) - sum * (sum / count)) / count;
  to.mean.store(own, 0, (odd ? pivot.mean[1] : pivot.mean[0]) + sum / count);
  to.variance.store(own, 0, variance < 0 ? 0 : variance);
}

}  // namespace

void combine_group_moments(const GroupMoments& groups, const ConvProblem& problem,
                           const Backend& backend) {
  const int bands = ceil_div(problem.out_channels, GroupMoments::kBand);
  launch(combine_groups, {"a sum of moments", bands, kThreads}, backend, groups,
         problem.map.live_rows, problem.out_channels, problem.moments);
}

}  // namespace voxact::detail::gpu
