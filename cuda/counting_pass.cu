// The stable counting pass. Each warp owns a run of keys and walks it in order, so the place of a
// key is: lower digits anywhere, plus its digit in earlier runs, plus its digit earlier in its run.
#include "launchers.h"
#include "maps/order_steps.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = kDigits;  // A thread for each digit.
constexpr int kWarps = kThreads / 32;
constexpr int kBatch = 3;  // Loads that a thread has in flight.
constexpr unsigned kAllLanes = ~0U;
// Each block reads every block's counts in place of a scan between the kernels, so they are few.
constexpr int kMostBlocks = 128;

/// A lane's keys and values among 32 * kBatch consecutive items.
struct Batch {
  std::uint32_t keys[kBatch];
  Row values[kBatch];
};

/// A warp's share of the items. It holds on to its first batch, which for a scan's worth of keys
/// is all of it, so that a second walk loads nothing.
class Run {
 public:
  __device__ Run(const CountingPass& pass, int length)
      : pass_(pass),
        first_((blockIdx.x * kWarps + threadIdx.x / 32) * length),
        end_(min(first_ + length, pass.items())),
        head_(load(first_)) {}

  /// Calls `visit(key, value, valid)` with the whole warp, for each 32 items in turn.
  template <class Visit>
  __device__ void walk(const Visit& visit) const {
    Batch batch = head_;
#pragma unroll 1
    for (int base = first_; base < end_; base += 32 * kBatch) {
      Batch next = batch;
      if (base + 32 * kBatch < end_) next = load(base + 32 * kBatch);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (base + 32 * i < end_) visit(batch.keys[i], batch.values[i], item(base, i) < end_);
      }
      batch = next;
    }
  }

 private:
  static __device__ int item(int base, int i) { return base + 32 * i + threadIdx.x % 32; }

  __device__ Batch load(int base) const {
    Batch batch;
    const std::uint32_t* const keys = pass_.keys + item(base, 0);
    const Row* const values = pass_.values + item(base, 0);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int at = item(base, i);
      batch.keys[i] = at < end_ ? keys[32 * i] : 0;
      batch.values[i] = at < end_ && pass_.values != nullptr ? values[32 * i] : at;
    }
    return batch;
  }

  const CountingPass& pass_;
  int first_;
  int end_;
  Batch head_;
};

/// The lanes of the warp that hold a key with the same digit.
__device__ unsigned same_digit(int digit, bool valid) {
  unsigned peers = __ballot_sync(kAllLanes, valid);
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const bool set = (digit >> bit & 1) != 0;
    const unsigned votes = __ballot_sync(kAllLanes, set);
    peers &= set ? votes : ~votes;
  }
  return peers;
}

__global__ void __launch_bounds__(kThreads)
    count_digits(CountingPass pass, int length, int* block_counts) {
  __shared__ int counts[kDigits];
  const Run run(pass, length);
  counts[threadIdx.x] = 0;
  __syncthreads();
  run.walk([&](std::uint32_t key, Row /*value*/, bool valid) {
    if (valid) atomicAdd(&counts[pass.digit(key)], 1);
  });
  __syncthreads();
  block_counts[blockIdx.x * kDigits + threadIdx.x] = counts[threadIdx.x];
}

/// count_digits for keys that it writes itself, which saves a launch.
__global__ void __launch_bounds__(kThreads)
    key_and_count(const __grid_constant__ KeyRows keying, CountingPass pass, int length,
                  int* block_counts) {
  __shared__ int counts[kDigits];
  const int first = blockIdx.x * kWarps * length;
  const int end = min(first + kWarps * length, pass.items());
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 1
  for (int base = first + threadIdx.x; base < end; base += kThreads * kBatch) {
    std::array<Row, kBatch> rows;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) rows[i] = min(base + i * kThreads, end - 1);
    const auto keys = keying.keys_of<kBatch>(rows);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (base + i * kThreads >= end) break;
      keying.keys[rows[i]] = keys[i];
      atomicAdd(&counts[pass.digit(keys[i])], 1);
    }
  }
  __syncthreads();
  block_counts[blockIdx.x * kDigits + threadIdx.x] = counts[threadIdx.x];
}

/// The sum of `value` over the block's lower threads.
__device__ int exclusive_sum(int value) {
  __shared__ int warp_sums[kWarps];
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int lower = __shfl_up_sync(kAllLanes, sum, distance);
    if (threadIdx.x % 32 >= distance) sum += lower;
  }
  if (threadIdx.x % 32 == 31) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum += warp < threadIdx.x / 32 ? warp_sums[warp] : 0;
  return sum - value;
}

/// Of each digit, the keys in all blocks and in earlier ones. Each quarter of the threads adds up
/// every fourth block's counts, four digits to a load.
struct BlockSums {
  static constexpr int kParts = 4;
  static constexpr int kPartThreads = kThreads / kParts;
  static constexpr int kAtOnce = 16;  ///< Loads that a thread has in flight.
  static constexpr int kBlocksAtOnce = kParts * kAtOnce;

  int4 all[kParts][kPartThreads];
  int4 earlier[kParts][kPartThreads];

  __device__ void gather(const int4* __restrict__ counts) {
    const int part = threadIdx.x / kPartThreads;
    const int own = threadIdx.x % kPartThreads;
    const auto add = [](int4& a, int4 b) { a = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; };
    int4 sum = {};
    int4 before = {};
#pragma unroll 1
    for (int first = part; first < gridDim.x; first += kBlocksAtOnce) {
      const int4* const from = counts + first * kPartThreads + own;
      int4 loaded[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kParts < gridDim.x) loaded[i] = from[i * kThreads];
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        add(sum, loaded[i]);
        if (first + i * kParts < blockIdx.x) before = sum;
      }
    }
    all[part][own] = sum;
    earlier[part][own] = before;
  }

  static __device__ int of(const int4 (&parts)[kParts][kPartThreads], int digit) {
    int sum = 0;
#pragma unroll
    for (const auto& part : parts) sum += reinterpret_cast<const int*>(part)[digit];
    return sum;
  }
};

/// `block_counts` is null when there is one block.
__global__ void __launch_bounds__(kThreads, 1)
    place_keys(CountingPass pass, int length, const int* block_counts) {
  __shared__ int next[kWarps][kDigits];
  extern __shared__ BlockSums blocks[];
  const int digit = threadIdx.x;
  int* const own = next[threadIdx.x / 32];
  const Run run(pass, length);

  // Count this block's digits by warp, and add up those of all blocks.
#pragma unroll
  for (int at = 0; at < kDigits / 4; at += 32) reinterpret_cast<int4*>(own)[at + digit % 32] = {};
  if (block_counts != nullptr) blocks->gather(reinterpret_cast<const int4*>(block_counts));
  __syncwarp();
  run.walk([&](std::uint32_t key, Row /*value*/, bool valid) {
    if (valid) atomicAdd(&own[pass.digit(key)], 1);
  });

  // Turn the counts into each warp's first place for each digit.
  __syncthreads();
  int counts[kWarps];
  int total = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) total += counts[warp] = next[warp][digit];
  int place = exclusive_sum(block_counts != nullptr ? BlockSums::of(blocks->all, digit) : total);
  if (block_counts != nullptr) place += BlockSums::of(blocks->earlier, digit);
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    next[warp][digit] = place;
    place += counts[warp];
  }
  __syncthreads();

  // Place the keys.
  const unsigned lower_lanes = (1U << threadIdx.x % 32) - 1;
  run.walk([&](std::uint32_t key, Row value, bool valid) {
    int& slot = own[pass.digit(key)];
    const unsigned peers = same_digit(pass.digit(key), valid);
    const int to = slot + __popc(peers & lower_lanes);
    __syncwarp();
    if (valid) {
      if ((peers & lower_lanes) == 0) slot += __popc(peers);
      if (pass.keys_out != nullptr) pass.keys_out[to] = key;
      pass.values_out[to] = value;
    }
    __syncwarp();
  });
}

/// The keys of a warp. It walks them in order, so short runs are quick; but while a run fits one
/// batch, it is quicker still to have only as many blocks as one round of loads adds up.
int run_length(int keys) {
  const auto shared_by = [&](int blocks) { return round_up(ceil_div(keys, blocks * kWarps), 32); };
  if (keys <= kThreads * kBatch) return shared_by(1);
  const int run = shared_by(BlockSums::kBlocksAtOnce);
  return run <= 32 * kBatch ? run : shared_by(kMostBlocks);
}

}  // namespace

void launch_counting_pass(const CountingPass& pass, const KeyRows* keying, Backend& backend) {
  const int run = run_length(pass.capacity);
  const int blocks = ceil_div(pass.capacity, run * kWarps);
  Launch shape{"a counting pass", blocks, kThreads};
  Buffer<int> block_counts;
  if (blocks > 1) {
    block_counts = backend.allocate<int>(blocks * kDigits);
    if (keying != nullptr) {
      launch(key_and_count, shape, backend, *keying, pass, run, block_counts.data());
    } else {
      launch(count_digits, shape, backend, pass, run, block_counts.data());
    }
    reserve_shared_memory<place_keys>(sizeof(BlockSums), backend.context().device.index);
    shape.shared_bytes = sizeof(BlockSums);
  } else if (keying != nullptr) {
    backend.run(*keying, pass.capacity);
  }
  launch(place_keys, shape, backend, pass, run, block_counts.data());
}

}  // namespace voxact::detail::gpu
