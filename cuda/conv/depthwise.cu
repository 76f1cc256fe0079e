// A depthwise layer and its weight gradient. Both are sums of element-wise products of two rows,
// which a team of eight threads makes, so both are bound by how many loads are in flight.
#include "conv/depthwise.h"
#include "conv/operand.h"
#include "conv/ptx.cuh"
#include "launch.h"
#include "ops/direct.h"
#include "ops/pair_sweep.h"
#include "ops/tiles.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kQuad = DepthwiseTile::kQuad;
constexpr int kBand = DepthwiseTile::kBand;
constexpr int kTeam = kBand / kQuad;
constexpr int kTeams = 32 / kTeam;  ///< In a warp.

template <class Element>
struct alignas(kQuad * sizeof(Element)) Quad {
  Element elements[kQuad];
};

/// Rows of aligned quads. 32 bits make a row's address one instruction.
struct QuadRows {
  const char* first;
  int pitch;

  explicit QuadRows(const ConstMatrix& rows)
      : first(static_cast<const char*>(rows.data)),
        pitch(static_cast<int>(rows.row_stride * size_of(rows.dtype))) {}
};

/// A thread's sums: a quad in each band of the block's slice.
template <class Element, int kBands>
struct TeamSums {
  /// Pairs whose loads are in flight together.
  static constexpr int kBatch = sizeof(Element) == 2 ? 4 : 2;
  using Bits = std::conditional_t<sizeof(Element) == 2, uint2, uint4>;

  int channels;
  float sums[kBands][kQuad] = {};

  static __device__ int column(int band) {
    return (blockIdx.y * kBands + band) * kBand + threadIdx.x % kTeam * kQuad;
  }

  /// Adds, in order, each pair's row of `left` times its row of `right`. Absent pairs have no
  /// input.
  __device__ __forceinline__ void add(const Pair (&pairs)[kBatch], const QuadRows& left,
                                      const QuadRows& right) {
    const auto own = [](const QuadRows& rows, Row row) {
      return reinterpret_cast<const Element*>(rows.first + column(0) * sizeof(Element) +
                                              std::int64_t{row} * rows.pitch);
    };
    Bits loaded[kBatch][kBands][2] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Element* const first = own(left, pairs[i].input);
      const Element* const second = own(right, pairs[i].output);
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        if (pairs[i].input == kNoRow || column(band) >= channels) continue;
        loaded[i][band][0] = __ldg(reinterpret_cast<const Bits*>(first + band * kBand));
        loaded[i][band][1] = __ldg(reinterpret_cast<const Bits*>(second + band * kBand));
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const auto a = reinterpret_bits<Quad<Element>>(loaded[i][band][0]);
        const auto b = reinterpret_bits<Quad<Element>>(loaded[i][band][1]);
#pragma unroll
        for (int j = 0; j < kQuad; ++j) {
          sums[band][j] = fmaf(static_cast<float>(a.elements[j]), static_cast<float>(b.elements[j]),
                               sums[band][j]);
        }
      }
    }
  }
};

struct ForwardArgs {
  VerifiedLayout map;
  QuadRows features;
  QuadRows weights;  ///< [offset][channel]
  Matrix out;
  EpilogueTerms epilogue;
  int channels;
};

constexpr int kForwardWarps = 4;

/// Of the positions from `first`, at an offset that their group uses.
__device__ __forceinline__ int4 four_entries(const MapLayout& map, Row first, int offset,
                                             Row live_rows) {
  const auto own = [&](int i) { return first + i < live_rows ? first + i : kNoRow; };
  if (map.identity) return {own(0), own(1), own(2), own(3)};
  return *reinterpret_cast<const int4*>(map.entries_of(first / kGroupRows, offset) +
                                        first % kGroupRows);
}

/// Each team of a warp owns a position. Most entries of a large kernel are empty, so the warp first
/// lists each position's pairs, as (input row, offset), with a lane for each offset of a mask word.
template <class Element, int kBands>
__global__ void __launch_bounds__(kForwardWarps * 32, kBands <= 2 ? 6 : 4)
    depthwise_convolution(const __grid_constant__ ForwardArgs args) {
  using Sums = TeamSums<Element, kBands>;
  constexpr int kWordsAtOnce = 4;
  constexpr int kListed = 2 * kWordBits;
  // The odd length keeps the teams' lists in different banks.
  __shared__ Pair all_lists[kForwardWarps][kTeams][kListed + 1];
  const MapLayout& map = args.map;
  const int lane = threadIdx.x % 32;
  const int team = lane / kTeam;
  auto& lists = all_lists[threadIdx.x / 32];
  const Row first = (blockIdx.x * kForwardWarps + threadIdx.x / 32) * kTeams;
  const int group = first / kGroupRows;
  // Stop at the device's count, which is 0 if the map failed verification.
  const auto live_rows = static_cast<Row>(ptx::load_now(map.live_rows));
  std::uint32_t masks = lane < map.words ? map.used(group, lane) : 0;
  if (first >= round_up(live_rows, kTileRows)) return;
  const Row row = map.row(first + team);
  __shared__ __align__(16) Affine<float> affines[kBands * kBand];
  static_assert(kBands * kBand <= kForwardWarps * 32);
  const int folded = blockIdx.y * kBands * kBand + threadIdx.x;
  if (threadIdx.x < kBands * kBand && folded < args.channels)
    affines[threadIdx.x] = args.epilogue.affine<float>(folded);
  __syncthreads();

  Sums own{args.channels};
  int counts[kTeams] = {};
  int4 entries[kWordsAtOnce];
  for (int word = 0; word < map.words;) {
    // List pairs until one more word might not fit.
    int longest = 0;
    for (; word < map.words && longest <= kListed - kWordBits; ++word) {
      if (word % kWordsAtOnce == 0) {
        if (word % 32 == 0 && word > 0)
          masks = word + lane < map.words ? map.mask(group, word + lane) : 0;
#pragma unroll
        for (int i = 0; i < kWordsAtOnce; ++i) {
          entries[i] = {kNoRow, kNoRow, kNoRow, kNoRow};
          if ((__shfl_sync(~0U, masks, word + i) >> lane & 1U) != 0)
            entries[i] = four_entries(map, first, (word + i) * kWordBits + lane, live_rows);
        }
      }
      const Row inputs[] = {entries[0].x, entries[0].y, entries[0].z, entries[0].w};
#pragma unroll
      for (int i = 1; i < kWordsAtOnce; ++i) entries[i - 1] = entries[i];
#pragma unroll
      for (int i = 0; i < kTeams; ++i) {
        const std::uint32_t present = __ballot_sync(~0U, inputs[i] != kNoRow);
        const int at = counts[i] + __popc(present & (1U << lane) - 1);
        if (inputs[i] != kNoRow) lists[i][at] = {inputs[i], word * kWordBits + lane};
        counts[i] += __popc(present);
        longest = max(longest, counts[i]);
      }
    }
    __syncwarp();

    // Sum them.
    int count = 0;
#pragma unroll
    for (int i = 0; i < kTeams; ++i) {
      if (i == team) count = counts[i];
      counts[i] = 0;
    }
#pragma unroll 1
    for (int at = 0; at < count; at += Sums::kBatch) {
      Pair pairs[Sums::kBatch];
#pragma unroll
      for (int i = 0; i < Sums::kBatch; ++i)
        pairs[i] = at + i < count ? lists[team][at + i] : Pair{kNoRow, 0};
      own.add(pairs, args.features, args.weights);
    }
    __syncwarp();
  }

  if (row == kNoRow) return;
  using Bits = typename Sums::Bits;
  const EpilogueTerms& terms = args.epilogue;
  const auto slope = static_cast<float>(terms.negative_slope);
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    const int column = Sums::column(band);
    if (column >= args.channels) break;
    float(&sums)[kQuad] = own.sums[band];
    const Affine<float>* const affine = affines + band * kBand + lane % kTeam * kQuad;
#pragma unroll
    for (int j = 0; j < kQuad; ++j) sums[j] = fmaf(sums[j], affine[j].scale, affine[j].bias);
    if (terms.residual.data != nullptr) {
#pragma unroll
      for (int j = 0; j < kQuad; ++j)
        sums[j] += static_cast<float>(terms.residual.at<Element>(row, column + j));
    }
    Quad<Element> result;
#pragma unroll
    for (int j = 0; j < kQuad; ++j)
      result.elements[j] = Element(activated(sums[j], terms.activation, slope));
    *reinterpret_cast<Bits*>(&args.out.at<Element>(row, 0) + column) =
        reinterpret_bits<Bits>(result);
  }
}

struct GradientArgs {
  const Pair* pairs;
  PairChunks chunks;
  QuadRows features;
  QuadRows gradients;
  float* partials;
  int channels;
};

constexpr int kGradientWarps = 8;

/// A block owns a chunk of pairs, which its teams take in turn. Their sums are added in a fixed
/// order.
template <class Element, int kBands>
__global__ void __launch_bounds__(kGradientWarps * 32, DepthwiseTile::kResident)
    depthwise_products(const __grid_constant__ GradientArgs args) {
  using Sums = TeamSums<Element, kBands>;
  __shared__ float of_warps[kGradientWarps][kBands * kBand];
  const int lane = threadIdx.x % 32;
  const int channels = args.channels;
  const PairChunks chunks = args.chunks.settled();
  chunks.for_each_part(blockIdx.x, [&](Row slot, Row begin, Row end) {
    const PairSweep sweep(chunks, slot - blockIdx.x, begin, end);
    const auto fetch = [&](Row at) {
      return at < sweep.count() ? args.pairs[sweep[at]] : Pair{kNoRow, 0};
    };
    Sums own{channels};
    Pair next = fetch(threadIdx.x);
    for (Row at = threadIdx.x; at - lane < sweep.count();) {
      const Pair now = next;
      next = fetch(at += kGradientWarps * 32);
#pragma unroll 1
      for (int first = lane / kTeam; first < 32; first += kTeams * Sums::kBatch) {
        Pair pairs[Sums::kBatch];
#pragma unroll
        for (int i = 0; i < Sums::kBatch; ++i) {
          pairs[i] = {__shfl_sync(~0U, now.input, first + i * kTeams),
                      __shfl_sync(~0U, now.output, first + i * kTeams)};
        }
        own.add(pairs, args.features, args.gradients);
      }
    }

#pragma unroll
    for (int at = 0; at < kBands * kQuad; ++at) {
      float sum = own.sums[at / kQuad][at % kQuad];
      sum += __shfl_xor_sync(~0U, sum, kTeam);
      sum += __shfl_xor_sync(~0U, sum, 2 * kTeam);
      if (lane < kTeam)
        of_warps[threadIdx.x / 32][at / kQuad * kBand + lane * kQuad + at % kQuad] = sum;
    }
    __syncthreads();
    const int column = blockIdx.y * kBands * kBand + threadIdx.x;
    if (threadIdx.x < kBands * kBand && column < channels) {
      float total = 0;
      for (const auto& sums : of_warps) total += sums[threadIdx.x];
      args.partials[std::int64_t{slot} * channels + column] = total;
    }
    __syncthreads();
  });
}

template <class Element, int kBands>
void launch_kernel(const ForwardArgs& args, unsigned slices, const Backend& backend) {
  const dim3 grid(args.map.positions / (kForwardWarps * kTeams), slices);
  launch(depthwise_convolution<Element, kBands>,
         {"a depthwise convolution", grid, kForwardWarps * 32}, backend, args);
}

template <class Element, int kBands>
void launch_kernel(const GradientArgs& args, unsigned slices, const Backend& backend) {
  const dim3 grid(args.chunks.count(), slices);
  launch(depthwise_products<Element, kBands>,
         {"a depthwise weight gradient", grid, kGradientWarps * 32}, backend, args);
}

template <int kBands = 1, class Args>
void launch_for(DType dtype, const Args& args, const Backend& backend) {
  const DepthwiseTile tile{args.channels};
  if constexpr (kBands < DepthwiseTile::kMostBands) {
    if (tile.bands() > kBands) return launch_for<kBands + 1>(dtype, args, backend);
  }
  switch (dtype) {
    case DType::kFloat16: return launch_kernel<Float16, kBands>(args, tile.slices(), backend);
    case DType::kBFloat16: return launch_kernel<BFloat16, kBands>(args, tile.slices(), backend);
    default: return launch_kernel<float, kBands>(args, tile.slices(), backend);
  }
}

}  // namespace

void convolve_depthwise(const ConvProblem& problem, Backend& backend) {
  const DType dtype = problem.features.dtype;
  const Weights& given = problem.weights;
  Operand weights{{given.first.data, dtype, given.offset_stride, given.group_stride},
                  problem.map.volume,
                  problem.groups};
  if (!suits_depthwise_kernel(weights.matrix, problem.groups, backend))
    weights = padded_copy(weights, Scratch::kWeights, backend);
  launch_for(dtype,
             ForwardArgs{.map = problem.map,
                         .features = QuadRows(problem.features),
                         .weights = QuadRows(weights.matrix),
                         .out = problem.out,
                         .epilogue = problem.epilogue,
                         .channels = problem.groups},
             backend);
}

Partials sum_depthwise_products(const OuterProblem& problem, Backend& backend) {
  const OwnedMatrix partials = scratch_matrix(Scratch::kPartials, DType::kFloat32,
                                              problem.chunks.slots(), problem.in_channels, backend);
  launch_for(problem.features.dtype,
             GradientArgs{.pairs = problem.pairs,
                          .chunks = problem.chunks,
                          .features = QuadRows(problem.features),
                          .gradients = QuadRows(problem.gradients),
                          .partials = static_cast<float*>(partials.matrix.data),
                          .channels = problem.in_channels},
             backend);
  return {partials, 1};
}

}  // namespace voxact::detail::gpu
