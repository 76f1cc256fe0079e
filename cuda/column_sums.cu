// Sums a Term over all rows of a matrix, in two launches where a ReduceTree takes four or more.
// Threads and blocks add in an order that depends only on the live rows, the width and the device.
#include <algorithm>
#include <variant>

#include "core/capture.h"
#include "launchers.h"
#include "ops/column_term.h"
#include "ops/conv_plan.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kBatch = 4;  // Rows that a thread has in flight.

/// A block's threads: `lanes` rows at a time, of `width` adjacent packs.
struct Arrangement {
  /// A thread takes no more batches than this, since a long run would lose precision.
  static constexpr int kMostBatches = 64;

  Row rows;
  const Row* count;  ///< Null: all the rows are live.
  int packs;
  int width;
  int lanes;
  int wave;  ///< The blocks that fill the GPU.

  __device__ Row live_rows() const { return count != nullptr ? *count : rows; }

  VOXACT_HD int batches(Row live) const { return std::max(1, ceil_div(live, lanes * kBatch)); }
  VOXACT_HD int blocks(Row live) const {
    return ceil_div(batches(live), std::min(ceil_div(batches(live), wave), +kMostBatches));
  }
  /// Enough for any count.
  int most_blocks() const {
    if (count == nullptr) return blocks(rows);
    return std::max(std::min(batches(rows), wave), ceil_div(batches(rows), kMostBatches));
  }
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
  const Row rows = at.live_rows();
  const int blocks = at.blocks(rows);
  if (blockIdx.x >= blocks) return;
  const int lane = threadIdx.x / at.width;
  const int first_pack = blockIdx.y * at.width;
  const int pack = first_pack + threadIdx.x % at.width;
  typename Term::Sum sum = {};
  if (lane < at.lanes && pack < at.packs && rows > 0) {
    const auto scope = term.begin(0, pack);
    const int block_rows = kBatch * at.lanes;
#pragma unroll 1
    for (Row row = blockIdx.x * block_rows + lane; row < rows; row += blocks * block_rows) {
      std::array<decltype(term.load(scope, 0)), kBatch> loaded = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row + i * at.lanes < rows) loaded[i] = term.load(scope, row + i * at.lanes);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row + i * at.lanes < rows) term.add(scope, sum, loaded[i]);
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
    partials[std::int64_t{first_pack * kNumbers<Term> + own} * blocks + blockIdx.x] = total;
  }
}

/// A block for each pack, and in it a warp for each channel.
template <class Term>
__global__ void sum_partials(const __grid_constant__ Term term, Arrangement at,
                             const typename Term::Number* partials) {
  using Number = typename Term::Number;
  const Row rows = at.live_rows();
  const int blocks = at.blocks(rows);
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
  const int wave = std::max(1, 2 * backend.traits().multiprocessors / columns);
  const Arrangement at{rows, term.count, packs, width, kThreads / width, wave};
  const int blocks = at.most_blocks();
  std::visit(
      [&]<class Term>(const Term& own) {
        const auto memory = scratch(
            Scratch::kPartials, std::int64_t{blocks} * packs * sizeof(typename Term::Sum), backend);
        auto* const partials = reinterpret_cast<typename Term::Number*>(memory.data());
        launch(sum_blocks<Term>, {"a sum of columns", dim3(blocks, columns), kThreads}, backend,
               own, at, partials);
        launch(sum_partials<Term>, {"a sum of columns", packs, 16 * kNumbers<Term>}, backend, own,
               at, partials);
      },
      static_cast<const AnyColumnTerm&>(term));
}

}  // namespace voxact::detail::gpu
