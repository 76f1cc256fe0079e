// A weight gradient's partial sums on mma.sync.
//
// A block owns one chunk of pairs and a square of the weights. It streams the pairs' rows of
// features and of gradients through its stages, and its four warps each sum a quarter of the
// square.
#include "conv/outer.h"
#include "conv/warp_sums.cuh"
#include "launchers.h"
#include "ops/pair_sweep.h"
#include "ops/tiles_sm80.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kStages = SquareTile::kStages;
constexpr int kAhead = kStages - 1;

/// A stage holds a row of features for each pair, and then a row of gradients for each.
template <class ElementType, int kSquareSide, bool kRaggedRows>
struct Square {
  using Element = ElementType;
  static constexpr bool kRagged = kRaggedRows;  ///< For rows that are not whole chunks.
  static constexpr SquareTile kTile{kSquareSide, sizeof(Element)};
  static constexpr int kSide = kSquareSide;
  static constexpr int kDepth = kTile.depth();
  static constexpr int kPitch = kTile.pitch();
  static constexpr int kRowBytes = kSide * sizeof(Element);
  static constexpr int kGradientsAt = kDepth * kPitch;
  static constexpr int kStageBytes = 2 * kGradientsAt;
};

/// One thread's share of the copies. The pairs come through shared memory too, kAhead iterations
/// before their rows are asked for, so that no iteration waits for a load of its own.
template <class Shape>
class PairLoader {
 public:
  __device__ PairLoader(const OuterArgs& args, int in_tile, int out_tile, std::uint32_t pairs)
      : args_(args),
        pairs_(pairs),
        feature_byte_(in_tile * Shape::kRowBytes + threadIdx.x % kRowThreads * 16),
        gradient_byte_(out_tile * Shape::kRowBytes + threadIdx.x % kRowThreads * 16) {}

  /// Starts copying the pairs of an iteration.
  __device__ __forceinline__ void fetch(const PairSweep& sweep, int iteration) const {
    const Row own = iteration * Shape::kDepth + threadIdx.x;
    if (threadIdx.x < Shape::kDepth && own < sweep.count())
      ptx::copy8(pairs_of(iteration) + threadIdx.x * sizeof(Pair), args_.pairs + sweep[own]);
  }

  /// Starts copying their rows. Past the last pair, they are zeros.
  __device__ __forceinline__ void fill(std::uint32_t stage, const PairSweep& sweep,
                                       int iteration) const {
    if constexpr (!Shape::kRagged) {
      fill_chunks(stage, sweep, iteration);
    } else if (min(args_.features.piece, args_.gradients.piece) == 8) {
      fill_pieces<8>(stage, sweep, iteration);
    } else {
      fill_pieces<4>(stage, sweep, iteration);
    }
  }

 private:
  __device__ __forceinline__ void fill_chunks(std::uint32_t stage, const PairSweep& sweep,
                                              int iteration) const {
    constexpr int kPairsAtOnce = kThreads / kRowThreads;
    constexpr int kRounds = Shape::kDepth / kPairsAtOnce;
    const int first = threadIdx.x / kRowThreads;
    Pair pairs[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const int own = first + i * kPairsAtOnce;
      pairs[i] =
          iteration * Shape::kDepth + own < sweep.count()
              ? reinterpret_bits<Pair>(ptx::load_shared8(pairs_of(iteration) + own * sizeof(Pair)))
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

  /// That copy one pair's rows: enough for a whole cache line, where the width allows.
  static constexpr int kRowThreads = Shape::kRowBytes % 128 == 0 ? 8 : 4;

  __device__ __forceinline__ std::uint32_t pairs_of(unsigned iteration) const {
    return pairs_ + iteration % kStages * Shape::kDepth * sizeof(Pair);
  }

  static __device__ __forceinline__ void copy_row(std::uint32_t to, const StreamedRows& rows,
                                                  int byte, Row row) {
    const char* const from =
        rows.first + std::uint64_t{static_cast<unsigned>(row)} * rows.pitch + byte;
#pragma unroll
    for (int at = 0; at < Shape::kRowBytes; at += kRowThreads * 16) {
      ptx::copy_or_zero(to + at, from + at, row != kNoRow && byte + at < rows.bytes);
    }
  }

  template <int kPiece>
  __device__ __forceinline__ void fill_pieces(std::uint32_t stage, const PairSweep& sweep,
                                              int iteration) const {
    constexpr int kPieces = Shape::kRowBytes / kPiece;
    const unsigned thread = threadIdx.x;
    const int chunk_byte = thread % kRowThreads * 16;
    const int count = sweep.count() - iteration * Shape::kDepth;
#pragma unroll 4
    for (int first = 0; first < Shape::kDepth * kPieces; first += kThreads) {
      const unsigned item = first + thread;
      const int own = item / kPieces;
      const int byte = item % kPieces * kPiece;
      const Pair pair =
          own < count
              ? reinterpret_bits<Pair>(ptx::load_shared8(pairs_of(iteration) + own * sizeof(Pair)))
              : Pair{kNoRow, kNoRow};
      const auto copy = [&](int to, const StreamedRows& rows, int from, Row row) {
        ptx::copy_or_zero<kPiece>(
            stage + to + own * Shape::kPitch + byte,
            rows.first + std::uint64_t{static_cast<unsigned>(row)} * rows.pitch + from,
            row != kNoRow && from < rows.bytes);
      };
      copy(0, args_.features, feature_byte_ - chunk_byte + byte, pair.input);
      copy(Shape::kGradientsAt, args_.gradients, gradient_byte_ - chunk_byte + byte, pair.output);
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
  const auto stage = [&](unsigned iteration) {
    return ptx::shared_address(stages) + iteration % kStages * Shape::kStageBytes;
  };
  // The tiles of one chunk are neighbours, so that they find each other's rows in the cache.
  const int out_tile = blockIdx.x % args.out_tiles;
  const int in_tile = blockIdx.x / args.out_tiles % args.in_tiles;
  const int chunk = blockIdx.x / args.out_tiles / args.in_tiles;
  const std::int64_t pitch = args.out_tiles * Shape::kSide;

  const PairLoader<Shape> loader(args, in_tile, out_tile, stage(0) + kStages * Shape::kStageBytes);

  const PairChunks chunks = args.chunks.settled();
  chunks.for_each_part(chunk, [&](Row slot, Row begin, Row end) {
    const PairSweep sweep(chunks, slot - chunk, begin, end);
    const int iterations = ceil_div(sweep.count(), Shape::kDepth);
    Quarter<Shape, kExact> quarter;
#pragma unroll 1
    for (int iteration = -2 * kAhead; iteration < iterations; ++iteration) {
      // A stage is refilled once every warp has passed a barrier after it finished reading it.
      ptx::wait_copies<kAhead - 1>();
      __syncthreads();
      const int filled = iteration + kAhead;
      if (filled >= 0 && filled < iterations) loader.fill(stage(filled), sweep, filled);
      loader.fetch(sweep, filled + kAhead);
      ptx::commit_copies();
      if (iteration >= 0) quarter.add_stage(stage(iteration));
    }
    const std::int64_t row = (std::int64_t{slot} * args.in_tiles + in_tile) * Shape::kSide;
    quarter.store(args.partials + row * pitch + out_tile * Shape::kSide, pitch);
  });
#endif
}

template <class Shape, bool kExact>
void launch_shape(const OuterArgs& args, const Backend& backend) {
  constexpr int kSharedBytes = Shape::kTile.shared_bytes();
  reserve_shared_memory<outer_products<Shape, kExact>>(kSharedBytes,
                                                       backend.context().device.index);
  const auto blocks = static_cast<unsigned>(args.chunks.count() * args.in_tiles * args.out_tiles);
  launch(outer_products<Shape, kExact>, {"a weight gradient", blocks, kThreads, kSharedBytes},
         backend, args);
}

template <class Element, bool kExact, std::size_t kIndex = 0>
void launch_square(const OuterArgs& args, int side, const Backend& backend) {
  if constexpr (kIndex == sm80::square_sides(sizeof(Element)).size()) {
    throw Error("weight_gradient: no kernel was compiled for the planned tile");
  } else if (side != sm80::kSquareSides[kIndex]) {
    launch_square<Element, kExact, kIndex + 1>(args, side, backend);
  } else if (std::min(args.features.piece, args.gradients.piece) == kLargestPiece) {
    launch_shape<Square<Element, sm80::kSquareSides[kIndex], false>, kExact>(args, backend);
  } else {
    launch_shape<Square<Element, sm80::kSquareSides[kIndex], true>, kExact>(args, backend);
  }
}

}  // namespace

void launch_outer_mma_sync(const OuterLaunch& call) {
  if (call.dtype == DType::kFloat16) {
    launch_square<Float16, false>(call.args, call.width, call.backend);
  } else if (call.dtype == DType::kBFloat16) {
    launch_square<BFloat16, false>(call.args, call.width, call.backend);
  } else if (call.allow_tf32) {
    launch_square<float, false>(call.args, call.width, call.backend);
  } else {
    launch_square<float, true>(call.args, call.width, call.backend);
  }
}

}  // namespace voxact::detail::gpu
