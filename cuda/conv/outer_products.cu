// A weight gradient's partial sums on mma.sync.
//
// A block owns one chunk of pairs and a square of the weights. It streams the pairs' rows of
// features and of gradients through its stages, and its four warps each sum a quarter of the
// square.
#include "conv/fused.h"
#include "conv/operand.h"
#include "conv/warp_sums.cuh"
#include "launchers.h"
#include "ops/outer_problem.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kStages = SquareTile::kStages;
constexpr int kAhead = kStages - 1;

/// Rows of whole, aligned 16-byte chunks.
struct StreamedRows {
  const char* first;
  std::uint32_t pitch;
  int bytes;
};

struct OuterArgs {
  const Pair* pairs;
  PairChunks chunks;
  StreamedRows features;
  StreamedRows gradients;
  float* partials;
  int in_tiles;
  int out_tiles;
};

/// A stage holds a row of features for each pair, and then a row of gradients for each.
template <class ElementType, int kSquareSide>
struct Square {
  using Element = ElementType;
  static constexpr SquareTile kTile{kSquareSide, sizeof(Element)};
  static constexpr int kSide = kSquareSide;
  static constexpr int kDepth = kTile.depth();
  static constexpr int kPitch = kTile.pitch();
  static constexpr int kRowBytes = kSide * sizeof(Element);
  static constexpr int kGradientsAt = kDepth * kPitch;
  static constexpr int kStageBytes = 2 * kGradientsAt;
};

/// One thread's share of the copies. The pairs come through shared memory too, kAhead steps before
/// their rows are asked for, so that no step waits for a load of its own.
template <class Shape>
class PairLoader {
 public:
  __device__ PairLoader(const OuterArgs& args, int in_tile, int out_tile, std::uint32_t pairs)
      : args_(args),
        pairs_(pairs),
        feature_byte_(in_tile * Shape::kRowBytes + threadIdx.x % kRowThreads * 16),
        gradient_byte_(out_tile * Shape::kRowBytes + threadIdx.x % kRowThreads * 16) {}

  /// Starts copying the pairs of a step.
  __device__ __forceinline__ void fetch(const PairWalk& walk, int step) const {
    const Row own = step * Shape::kDepth + threadIdx.x;
    if (threadIdx.x < Shape::kDepth && own < walk.count)
      ptx::copy8(pairs_of(step) + threadIdx.x * sizeof(Pair), args_.pairs + walk[own]);
  }

  /// Starts copying their rows. Past the last pair, they are zeros.
  __device__ __forceinline__ void fill(std::uint32_t stage, const PairWalk& walk, int step) const {
    const int first = threadIdx.x / kRowThreads;
    Pair pairs[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const int own = first + i * kPairsAtOnce;
      pairs[i] =
          step * Shape::kDepth + own < walk.count
              ? reinterpret_bits<Pair>(ptx::load_shared8(pairs_of(step) + own * sizeof(Pair)))
              : Pair{kNoRow, kNoRow};
    }
    stage += first * Shape::kPitch + threadIdx.x % kRowThreads * 16;
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const std::uint32_t to = stage + i * kPairsAtOnce * Shape::kPitch;
      copy_row(to, args_.features, feature_byte_, pairs[i].input);
      copy_row(to + Shape::kGradientsAt, args_.gradients, gradient_byte_, pairs[i].output);
    }
  }

 private:
  /// That copy one pair's rows: enough for a whole cache line, where the width allows.
  static constexpr int kRowThreads = Shape::kRowBytes % 128 == 0 ? 8 : 4;
  static constexpr int kPairsAtOnce = kThreads / kRowThreads;
  static constexpr int kRounds = Shape::kDepth / kPairsAtOnce;

  __device__ __forceinline__ std::uint32_t pairs_of(unsigned step) const {
    return pairs_ + step % kStages * Shape::kDepth * sizeof(Pair);
  }

  static __device__ __forceinline__ void copy_row(std::uint32_t to, const StreamedRows& rows,
                                                  int byte, Row row) {
    const char* const from =
        rows.first + std::uint64_t{static_cast<unsigned>(row)} * rows.pitch + byte;
#pragma unroll
    for (int at = 0; at < Shape::kRowBytes; at += kRowThreads * 16) {
      ptx::copy16_or_zero(to + at, from + at, row != kNoRow && byte + at < rows.bytes);
    }
  }

  const OuterArgs& args_;
  std::uint32_t pairs_;
  int feature_byte_;
  int gradient_byte_;
};

/// A warp's quarter of the square. Pairs are the depth of its products, so both operands are read
/// transposed.
template <class Shape, bool kExact>
struct Quarter : WarpSums<typename Shape::Element, kExact, Shape::kSide * Shape::kSide / kThreads> {
  static constexpr int kSide = Shape::kSide / 2;
  static constexpr int kBlocks = kSide / 16;
  static constexpr int kElementBytes = sizeof(typename Shape::Element);

  static __device__ int first_in() { return threadIdx.x / 32 % 2 * kSide; }
  static __device__ int first_out() { return threadIdx.x / 64 * kSide; }

  __device__ __forceinline__ void add_stage(std::uint32_t stage) {
    constexpr int kSlicePairs = 32 / kElementBytes;
#pragma unroll
    for (int pair = 0; pair < Shape::kDepth; pair += kSlicePairs) {
      const std::uint32_t rows = stage + pair * Shape::kPitch;
      std::uint32_t a[kBlocks][4];
#pragma unroll
      for (int down = 0; down < kBlocks; ++down) load<true>(a[down], rows, first_in() + down * 16);
#pragma unroll
      for (int across = 0; across < kBlocks; ++across) {
        std::uint32_t b[4];
        load<false>(b, rows + Shape::kGradientsAt, first_out() + across * 16);
#pragma unroll
        for (int down = 0; down < kBlocks; ++down) {
          this->multiply((down * kBlocks + across) * 8, a[down], b);
        }
      }
    }
  }

  /// `square` is the tile's first element, in rows of `pitch`.
  __device__ __forceinline__ void store(float* square, std::int64_t pitch) {
    this->finish();
    const int lane = threadIdx.x % 32;
    float* const own = square + (first_in() + lane / 4) * pitch + first_out() + lane % 4 * 2;
#pragma unroll
    for (int at = 0; at < kBlocks * kBlocks * 8; at += 2) {
      const int down = at / 8 / kBlocks * 16 + at / 2 % 2 * 8;
      const int across = at / 8 % kBlocks * 16 + at / 4 % 2 * 8;
      *reinterpret_cast<float2*>(own + down * pitch + across) = {this->sums[at],
                                                                 this->sums[at + 1]};
    }
  }

 private:
  /// The four fragments of 16 channels by one slice of pairs. For the left operand the channels'
  /// half varies fastest, and for the right one the pairs'.
  template <bool kLeft>
  static __device__ __forceinline__ void load(std::uint32_t (&to)[4], std::uint32_t rows,
                                              int channel) {
    const int lane = threadIdx.x % 32;
    const auto address = [&](int fragment, int half_pairs, int pair, int across) {
      const int channel_half = kLeft ? fragment % 2 : fragment / 2;
      const int pair_half = kLeft ? fragment / 2 : fragment % 2;
      return rows + (pair_half * half_pairs + pair) * Shape::kPitch +
             (channel + channel_half * 8 + across) * kElementBytes;
    };
    if constexpr (kElementBytes == 2) {
      ptx::load_matrices_transposed(to, address(lane / 8, 8, lane % 8, 0));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) to[i] = ptx::load_shared(address(i, 4, lane % 4, lane / 4));
    }
  }
};

template <class Shape, bool kExact>
__global__ void __launch_bounds__(kThreads, Shape::kTile.most_resident())
    outer_products(const __grid_constant__ OuterArgs args) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(16) char stages[];
  const auto stage = [&](unsigned step) {
    return ptx::shared_address(stages) + step % kStages * Shape::kStageBytes;
  };
  // The tiles of one chunk are neighbours, so that they find each other's rows in the cache.
  const int out_tile = blockIdx.x % args.out_tiles;
  const int in_tile = blockIdx.x / args.out_tiles % args.in_tiles;
  const int chunk = blockIdx.x / args.out_tiles / args.in_tiles;
  const std::int64_t pitch = args.out_tiles * Shape::kSide;

  const PairLoader<Shape> loader(args, in_tile, out_tile, stage(0) + kStages * Shape::kStageBytes);

  args.chunks.for_each_part(chunk, [&](Row slot, Row begin, Row end) {
    const PairWalk walk = args.chunks.walk(slot - chunk, begin, end);
    const int steps = ceil_div(walk.count, Shape::kDepth);
    Quarter<Shape, kExact> quarter;
#pragma unroll 1
    for (int step = -2 * kAhead; step < steps; ++step) {
      // A stage is refilled once every warp has passed a barrier after it finished reading it.
      ptx::wait_copies<kAhead - 1>();
      __syncthreads();
      const int filled = step + kAhead;
      if (filled >= 0 && filled < steps) loader.fill(stage(filled), walk, filled);
      loader.fetch(walk, filled + kAhead);
      ptx::commit_copies();
      if (step >= 0) quarter.add_stage(stage(step));
    }
    const std::int64_t row = (std::int64_t{slot} * args.in_tiles + in_tile) * Shape::kSide;
    quarter.store(args.partials + row * pitch + out_tile * Shape::kSide, pitch);
  });
#endif
}

template <class Element, bool kExact, std::size_t kIndex = 0>
void launch_square(const OuterArgs& args, int side, const Backend& backend) {
  if constexpr (kIndex == square_sides(sizeof(Element)).size()) {
    throw Error("weight_gradient: no kernel was compiled for the planned tile");
  } else {
    using Shape = Square<Element, square_sides(sizeof(Element))[kIndex]>;
    if (side != Shape::kSide)
      return launch_square<Element, kExact, kIndex + 1>(args, side, backend);
    constexpr int kSharedBytes = Shape::kTile.shared_bytes();
    reserve_shared_memory<outer_products<Shape, kExact>>(kSharedBytes,
                                                         backend.context().device.index);
    const auto blocks = static_cast<unsigned>(args.chunks.count() * args.in_tiles * args.out_tiles);
    launch(outer_products<Shape, kExact>, {"a weight gradient", blocks, kThreads, kSharedBytes},
           backend, args);
  }
}

StreamedRows rows_of(const Operand& operand) {
  return {static_cast<const char*>(operand.matrix.data), operand.pitch(),
          static_cast<int>(operand.bytes(operand.columns))};
}

}  // namespace

Partials sum_outer_products_fused(const OuterProblem& problem, const OuterPlan& plan,
                                  Backend& backend) {
  const Operand features =
      streamable({problem.features, problem.input_rows, problem.in_channels}, backend);
  const Operand gradients =
      streamable({problem.gradients, problem.output_rows, problem.out_channels}, backend);
  const int height = round_up(problem.in_channels, plan.side);
  const int width = round_up(problem.out_channels, plan.side);
  const OwnedMatrix partials =
      backend.allocate_matrix(DType::kFloat32, problem.chunks.slots() * height, width);
  const OuterArgs args{.pairs = problem.pairs,
                       .chunks = problem.chunks,
                       .features = rows_of(features),
                       .gradients = rows_of(gradients),
                       .partials = static_cast<float*>(partials.matrix.data),
                       .in_tiles = height / plan.side,
                       .out_tiles = width / plan.side};
  if (problem.features.dtype == DType::kFloat16) {
    launch_square<Float16, false>(args, plan.side, backend);
  } else if (problem.features.dtype == DType::kBFloat16) {
    launch_square<BFloat16, false>(args, plan.side, backend);
  } else if (problem.allow_tf32) {
    launch_square<float, false>(args, plan.side, backend);
  } else {
    launch_square<float, true>(args, plan.side, backend);
  }
  return {partials, height};
}

}  // namespace voxact::detail::gpu
