// The only user of CUB. The build wraps it in a private namespace, so none of its state is shared
// with another library in the process. Its device-wide scan launches its own kernels, which a graph
// could get only by capture.
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

#include "launchers.h"

namespace voxact::detail::gpu {
namespace {

namespace blocks = CUB_NS_QUALIFIER;

constexpr int kThreads = 512;
constexpr int kBatch = 9;
constexpr int kTile = kThreads * kBatch;
// Each block adds up the totals of all before it, so they are few.
constexpr int kMostBlocks = 1024;

/// The block's first thread gets it.
__device__ Row sum_of(const Row* values, Row count) {
  using Reduce = blocks::BlockReduce<Row, kThreads>;
  __shared__ Reduce::TempStorage storage;
  Row sum = 0;
#pragma unroll kBatch
  for (Row at = threadIdx.x; at < count; at += kThreads) sum += values[at];
  return Reduce(storage).Sum(sum);
}

__global__ void __launch_bounds__(kThreads) sum_runs(const Row* values, Row run, Row* totals) {
  const Row total = sum_of(values + blockIdx.x * run, run);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

__global__ void __launch_bounds__(kThreads)
    scan_runs(Row* values, Row count, Row run, const Row* totals) {
  using Load = blocks::BlockLoad<Row, kThreads, kBatch, blocks::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Scan = blocks::BlockScan<Row, kThreads, blocks::BLOCK_SCAN_WARP_SCANS>;
  using Store = blocks::BlockStore<Row, kThreads, kBatch, blocks::BLOCK_STORE_WARP_TRANSPOSE>;
  __shared__ Load::TempStorage loading;
  __shared__ Scan::TempStorage scanning;
  __shared__ Store::TempStorage storing;
  const Row first = blockIdx.x * run;
  Row earlier = 0;
  for (Row at = first; at < min(count, first + run); at += kTile) {
    Row own[kBatch];
    Load(loading).Load(values + at, own, min(kTile, count - at), 0);
    if (at == first && first > 0) earlier = sum_of(totals, blockIdx.x);
    if (threadIdx.x == 0) own[0] += earlier;
    Scan(scanning).InclusiveSum(own, own, earlier);
    Store(storing).Store(values + at, own, min(kTile, count - at));
    __syncthreads();
  }
}

}  // namespace

void launch_inclusive_scan(Row* values, Row count, Backend& backend) {
  if (count == 0) return;
  // A second tile costs a block less than a second launch would.
  const Row run = round_up(count <= 2 * kTile ? count : ceil_div(count, kMostBlocks), kTile);
  const unsigned runs = ceil_div(count, run);
  const Buffer<Row> totals = backend.allocate<Row>(runs - 1);
  if (runs > 1)
    launch(sum_runs, {"a scan", runs - 1, kThreads}, backend, values, run, totals.data());
  launch(scan_runs, {"a scan", runs, kThreads}, backend, values, count, run, totals.data());
}

}  // namespace voxact::detail::gpu
