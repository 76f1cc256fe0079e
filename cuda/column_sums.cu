// Sums a Term over all rows of a matrix, in two launches where a ReduceTree takes four or more.
// Threads and blocks add in an order that depends only on the sizes and the device.
#include <algorithm>
#include <variant>

#include "launchers.h"
#include "ops/column_term.h"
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
};

template <class Term>
constexpr int kNumbers = sizeof(typename Term::Sum) / sizeof(typename Term::Number);

/// Blocks take batches of rows in turn, so that all pass through the matrix together. `partials`
/// is [pack][number of a Sum][block].
template <class Term>
__global__ void __launch_bounds__(kThreads, 2)
    sum_blocks(const __grid_constant__ Term term, Arrangement at, typename Term::Number* partials) {
  using Number = typename Term::Number;
  __shared__ typename Term::Sum sums[kThreads];
  const int lane = threadIdx.x / at.width;
  const int first_pack = blockIdx.y * at.width;
  const int pack = first_pack + threadIdx.x % at.width;
  typename Term::Sum sum = {};
  if (lane < at.lanes && pack < at.packs) {
    const auto scope = term.begin(0, pack);
    const int block_rows = kBatch * at.lanes;
#pragma unroll 1
    for (Row row = blockIdx.x * block_rows + lane; row < at.rows; row += gridDim.x * block_rows) {
      std::array<decltype(term.load(scope, 0)), kBatch> loaded = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row + i * at.lanes < at.rows) loaded[i] = term.load(scope, row + i * at.lanes);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row + i * at.lanes < at.rows) term.add(scope, sum, loaded[i]);
      }
    }
  }

  // Add up the lanes, with a thread for each number.
  sums[threadIdx.x] = sum;
  __syncthreads();
  const auto* const numbers = reinterpret_cast<const Number*>(sums);
  const int live = min(at.width, at.packs - first_pack) * kNumbers<Term>;
  for (int own = threadIdx.x; own < live; own += kThreads) {
    Number total = 0;
#pragma unroll 8
    for (int i = 0; i < at.lanes; ++i) total += numbers[i * at.width * kNumbers<Term> + own];
    partials[std::int64_t{first_pack * kNumbers<Term> + own} * gridDim.x + blockIdx.x] = total;
  }
}

/// A block for each pack, and in it a warp for each channel.
template <class Term>
__global__ void sum_partials(const __grid_constant__ Term term, Row rows,
                             const typename Term::Number* partials, int blocks) {
  using Number = typename Term::Number;
  constexpr int kWidth = kNumbers<Term> / 2;
  const Number* const own =
      partials + std::int64_t{blockIdx.x * kNumbers<Term> + threadIdx.x / 32} * blocks;
  Number first = 0;
  Number second = 0;
  constexpr int kAtOnce = 10;
#pragma unroll 1
  for (int from = threadIdx.x % 32; from < blocks; from += 32 * kAtOnce) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int block = from + 32 * i;
      first += block < blocks ? own[block] : 0;
      second += block < blocks ? own[kWidth * blocks + block] : 0;
    }
  }
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    first += __shfl_down_sync(~0U, first, distance);
    second += __shfl_down_sync(~0U, second, distance);
  }
  if (threadIdx.x % 32 == 0)
    term.finish_channel(0, blockIdx.x * kWidth + threadIdx.x / 32, first, second, rows);
}

}  // namespace

void launch_column_sums(const ColumnTerm& term, Row rows, int packs, Backend& backend) {
  const int columns = ceil_div(packs, 64);
  const int width = ceil_div(packs, columns);
  const Arrangement at{rows, packs, width, kThreads / width};
  // Two blocks on each multiprocessor, unless a thread's run would be long enough to lose
  // precision.
  constexpr int kMostBatches = 64;
  const int wave = std::max(1, 2 * backend.traits().multiprocessors / columns);
  const int batches = std::max(1, ceil_div(rows, at.lanes * kBatch));
  const int blocks = ceil_div(batches, std::min(ceil_div(batches, wave), kMostBatches));
  std::visit(
      [&]<class Term>(const Term& own) {
        const auto partials =
            backend.allocate<typename Term::Number>(std::int64_t{blocks} * packs * kNumbers<Term>);
        launch(sum_blocks<Term>, {"a sum of columns", dim3(blocks, columns), kThreads}, backend,
               own, at, partials.data());
        launch(sum_partials<Term>, {"a sum of columns", packs, 16 * kNumbers<Term>}, backend, own,
               rows, partials.data(), blocks);
      },
      static_cast<const AnyColumnTerm&>(term));
}

}  // namespace voxact::detail::gpu
