// Sums a Term over all rows of a matrix, in two launches where a ReduceTree takes four or more.
// Threads and blocks add in an order that depends only on the sizes and the device.
#include <algorithm>
#include <variant>

#include "core/feature_step.h"
#include "launchers.h"
#include "ops/conv_plan.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kBatch = 4;  // Rows that a thread has in flight.

/// A block's threads: `lanes` rows at a time, of `width` adjacent packs.
struct Arrangement {
  Row rows;
  int packs;
  int width;
  int lanes;
  Row block_rows;
};

/// The sum over a block's lanes, which its first lane gets.
template <class Sum>
__device__ Sum merge_lanes(Sum sum, int lane, int lanes, int width) {
  __shared__ Sum sums[kThreads];
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (half >= lanes) continue;
    if (lane >= half && lane < 2 * half) sums[threadIdx.x] = sum;
    __syncthreads();
    if (lane < half && lane + half < lanes) sum.absorb(sums[threadIdx.x + half * width]);
  }
  return sum;
}

template <class Term>
__global__ void __launch_bounds__(kThreads, 2)
    sum_blocks(const __grid_constant__ Term term, Arrangement at, typename Term::Sum* partials) {
  const int lane = threadIdx.x / at.width;
  const int pack = blockIdx.y * at.width + threadIdx.x % at.width;
  const bool active = lane < at.lanes && pack < at.packs;
  const Row first = blockIdx.x * at.block_rows;
  const Row end = min(at.rows, first + at.block_rows);
  typename Term::Sum sum = {};
  if (active) {
    const auto scope = term.begin(0, pack);
#pragma unroll 1
    for (Row row = first + lane; row < end; row += kBatch * at.lanes) {
      std::array<decltype(term.load(scope, 0)), kBatch> loaded = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row + i * at.lanes < end) loaded[i] = term.load(scope, row + i * at.lanes);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row + i * at.lanes < end) term.add(scope, sum, loaded[i]);
      }
    }
  }
  sum = merge_lanes(sum, lane, at.lanes, at.width);
  if (lane == 0 && active) partials[std::int64_t{pack} * gridDim.x + blockIdx.x] = sum;
}

/// A block for each pack.
template <class Term>
__global__ void __launch_bounds__(kThreads)
    sum_partials(const __grid_constant__ Term term, Row rows, const typename Term::Sum* partials,
                 int blocks) {
  const auto scope = term.begin(0, blockIdx.x);
  typename Term::Sum sum = {};
  for (int block = threadIdx.x; block < blocks; block += kThreads) {
    sum.absorb(partials[std::int64_t{blockIdx.x} * blocks + block]);
  }
  sum = merge_lanes(sum, threadIdx.x, kThreads, 1);
  if (threadIdx.x == 0) term.finish(scope, sum, rows);
}

}  // namespace

void launch_column_sums(const ColumnTerm& term, Row rows, int packs, Backend& backend) {
  const int columns = ceil_div(packs, 64);
  const int width = ceil_div(packs, columns);
  const int lanes = kThreads / width;
  // Two blocks on each multiprocessor, unless a thread's run would be long enough to lose
  // precision.
  constexpr int kMostBatches = 64;
  const int wave = std::max(1, 2 * backend.traits().multiprocessors / columns);
  const int batches = std::clamp(ceil_div(ceil_div(rows, lanes * kBatch), wave), 1, kMostBatches);
  const Arrangement at{rows, packs, width, lanes, batches * lanes * kBatch};
  const int blocks = std::max(1, ceil_div(rows, at.block_rows));
  std::visit(
      [&]<class Term>(const Term& own) {
        const auto partials = backend.allocate<typename Term::Sum>(std::int64_t{blocks} * packs);
        launch(sum_blocks<Term>, {"a sum of columns", dim3(blocks, columns), kThreads}, backend,
               own, at, partials.data());
        launch(sum_partials<Term>, {"a sum of columns", packs, kThreads}, backend, own, rows,
               partials.data(), blocks);
      },
      static_cast<const AnyColumnTerm&>(term));
}

}  // namespace voxact::detail::gpu
