// wgmma reads TF32 weights only as [out][in], from shared memory, so they are split beforehand.
#include "conv/fused.h"
#include "conv/split.cuh"
#include "core/capture.h"
#include "launch.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = 256;
/// Adjacent threads take this many output channels, so that either layout is read in whole sectors.
constexpr int kOuts = 8;

struct SplitArgs {
  ConstMatrix from;
  std::int64_t from_plane_stride;
  int in_channels;
  int out_channels;
  int quads;  ///< Of input channels. A thread takes one.
  uint4* to;
};

template <bool kExact>
__global__ void __launch_bounds__(kThreads) split_planes(const SplitArgs args) {
  const std::int64_t item = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto run = static_cast<unsigned>(item / kOuts);
  const int quad = run % args.quads;
  const int out = run / args.quads * kOuts + threadIdx.x % kOuts;
  if (out >= args.out_channels) return;
  const std::int64_t offset = blockIdx.y;
  std::uint32_t high[4];
  std::uint32_t low[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int in = quad * 4 + i;
    const std::uint32_t* const from = &args.from.at<std::uint32_t>(in, out);
    split<kExact>(in < args.in_channels ? from[offset * args.from_plane_stride] : 0, high[i],
                  low[i]);
  }
  const std::int64_t plane = std::int64_t{args.out_channels} * args.quads;
  uint4* const to =
      args.to + offset * (kExact ? 2 : 1) * plane + std::int64_t{out} * args.quads + quad;
  to[0] = {high[0], high[1], high[2], high[3]};
  if constexpr (kExact) to[plane] = {low[0], low[1], low[2], low[3]};
}

}  // namespace

Operand split_weights(const Operand& weights, bool exact, Backend& backend) {
  const int planes = weights.planes * (exact ? 2 : 1);
  const int quads = ceil_div(static_cast<int>(weights.rows), 4);
  const std::int64_t rows = weights.columns;
  const std::int64_t bytes = planes * rows * quads * std::int64_t{sizeof(uint4)};
  const Buffer<std::byte> memory = scratch(Scratch::kWeights, bytes, backend);
  const Matrix parts{memory.data(), DType::kFloat32, quads * 4, 1};
  const dim3 grid(static_cast<unsigned>(ceil_div(round_up(rows, kOuts) * quads, kThreads)),
                  weights.planes);
  launch(exact ? split_planes<true> : split_planes<false>, {"a split of weights", grid, kThreads},
         backend,
         {weights.matrix, weights.plane_stride, static_cast<int>(weights.rows), weights.columns,
          quads, static_cast<uint4*>(parts.data)});
  return {parts.read_only(), rows, quads * 4, planes, rows * quads * 4, memory};
}

}  // namespace voxact::detail::gpu
