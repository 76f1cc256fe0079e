// A weight gradient's partial sums on wgmma.
//
// A block owns one chunk of pairs and a tile of the weights. Its producer gathers the pairs' rows
// of features and of gradients, and each consumer sums 64 input channels, with the pair as the
// depth.
#include "conv/gather.cuh"
#include "conv/outer.h"
#include "conv/split.cuh"
#include "launch.h"
#include "ops/pair_sweep.h"
#include "ops/tiles_sm90.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

constexpr int kHeight = sm90::kOuterHeight;
constexpr int kRingBytes = 200 * 1024;

/// Hands a warp of the producer its quarter of each iteration's pairs, which it loads some
/// iterations ahead.
template <int kDepth>
class PairFeed {
 public:
  static constexpr int kOwn = kDepth / 4;

  __device__ PairFeed(const Pair* pairs, const PairSweep& sweep)
      : pairs_(pairs), sweep_(sweep), next_(fetch(0)) {}

  /// Moves to the next iteration, and returns the first of the kOwn lanes that hold its pairs.
  __device__ __forceinline__ int advance() {
    if (iteration_ % kIterationsAtOnce == 0) {
      const bool present = place(iteration_) < sweep_.count();
      now_ = {ptx::opaque(present ? next_.input : kNoRow),
              ptx::opaque(present ? next_.output : kNoRow)};
      next_ = fetch(iteration_ + kIterationsAtOnce);
    }
    return iteration_++ % kIterationsAtOnce * kOwn;
  }

  /// Past the last pair, the rows are kNoRow.
  __device__ Pair held() const { return now_; }

 private:
  static constexpr unsigned kIterationsAtOnce = 32 / kOwn;

  static __device__ unsigned place(unsigned iteration) {
    return (iteration + threadIdx.x % 32 / kOwn) * kDepth + threadIdx.x / 32 * kOwn +
           threadIdx.x % kOwn;
  }

  /// Always loads: a choice between the loaded pair and another would have to wait for it.
  __device__ __forceinline__ Pair fetch(unsigned iteration) const {
    const Pair* const from = pairs_ + sweep_[min(place(iteration), sweep_.count() - 1U)];
    return {static_cast<Row>(ptx::load_now(&from->input)),
            static_cast<Row>(ptx::load_now(&from->output))};
  }

  const Pair* pairs_;
  const PairSweep& sweep_;
  Pair next_;
  Pair now_ = {};
  unsigned iteration_ = 0;
};

/// 16-bit elements. A stage is panels of features and then of gradients, with a row for each pair.
/// wgmma reads both transposed, where they lie.
template <class Element, int kTileWidth>
struct Halves {
  static constexpr int kWidth = kTileWidth;
  static constexpr int kDepth = 64;
  static constexpr int kGradientsAt = kConsumers * kPanelBytes;
  static constexpr int kStageBytes = kGradientsAt + kWidth / 64 * kPanelBytes;
  static constexpr int kArrivals = kGroupThreads;
  static constexpr bool kInFlight = true;
  using Stages = Ring<kRingBytes / kStageBytes, kStageBytes>;

  template <int kPiece>
  static __device__ __forceinline__ void produce(Stages& ring, const OuterArgs& args,
                                                 const PairSweep& sweep, int in, int out) {
    using Features = Gather<kPiece, PairFeed<kDepth>::kOwn, kHeight / 64>;
    using Gradients = Gather<kPiece, PairFeed<kDepth>::kOwn, kWidth / 64>;
    const Features features(args.features, in * 2);
    const Gradients gradients(args.gradients, out * 2);
    PairFeed<kDepth> feed(args.pairs, sweep);
#pragma unroll 1
    for (int iterations = uniform(ceil_div(sweep.count(), kDepth)); iterations > 0; --iterations) {
      const int lane = feed.advance();
      const typename Features::Rows inputs(feed.held().input, lane);
      const typename Gradients::Rows outputs(feed.held().output, lane);
      ring.fill([&](std::uint32_t stage, std::uint32_t /*full*/) {
        features.copy(stage, inputs);
        gradients.copy(stage + kGradientsAt, outputs);
      });
    }
  }

  static __device__ __forceinline__ void multiply(float (&sums)[kWidth / 2], std::uint32_t stage,
                                                  int consumer) {
    const std::uint64_t a = ptx::describe<kLineBytes, kPanelBytes>(stage + consumer * kPanelBytes);
    const std::uint64_t b = ptx::describe<kLineBytes, kPanelBytes>(stage + kGradientsAt);
    ptx::begin_wgmma();
#pragma unroll
    for (int pair = 0; pair < kDepth; pair += 16)
      ptx::wgmma<Element, true, true>(sums, a + pair * kLineBytes / 16, b + pair * kLineBytes / 16);
    ptx::commit_wgmma();
  }

  /// `to` is the first of the warp's 16 rows of `pitch`.
  static __device__ __forceinline__ void store(const float (&sums)[kWidth / 2], float* to,
                                               std::int64_t pitch) {
    to += threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
#pragma unroll
    for (int at = 0; at < kWidth / 2; at += 2)
      *reinterpret_cast<float2*>(to + at / 2 % 2 * 8 * pitch + at / 4 * 8) = {sums[at],
                                                                              sums[at + 1]};
  }
};

/// float32, which wgmma cannot transpose. Features lie with a row for each pair, and reach it
/// through the consumers' registers. The producer splits the gradients in its own registers, and
/// stores them with a row for each channel.
///
/// To avoid bank conflicts, channels are permuted: a thread's two rows of sums are adjacent input
/// channels, and of each 32 columns, column 8 j + c is output channel 4 c + j.
template <bool kExact>
struct Singles {
  static constexpr int kWidth = sm90::outer_widths(4)[0];
  static constexpr int kDepth = 32;
  static constexpr int kPitch = kHeight * 4 + 32;
  static constexpr int kGradientsAt = kDepth * kPitch;
  static constexpr int kPlaneBytes = kWidth * kLineBytes;
  static constexpr int kStageBytes = kGradientsAt + (kExact ? 2 : 1) * kPlaneBytes;
  static constexpr int kArrivals = 2 * kGroupThreads;  ///< For the copies, and for the stores.
  static constexpr bool kInFlight = false;
  using Stages = Ring<kRingBytes / kStageBytes, kStageBytes>;

  /// A thread's share of an iteration on its way: four pairs by four channels, in each half of the
  /// tile.
  struct Share {
    Row input;  ///< In the warp's first lanes.
    uint4 gradients[2][4];

    __device__ __forceinline__ void load(PairFeed<kDepth>& feed, const StreamedRows& rows,
                                         int out) {
      const int lane = feed.advance();
      input = __shfl_sync(~0U, feed.held().input, lane + threadIdx.x % PairFeed<kDepth>::kOwn);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Row row = __shfl_sync(~0U, feed.held().output, lane + threadIdx.x / 16 % 2 * 4 + i);
        const char* const from =
            rows.first + std::uint64_t{static_cast<unsigned>(row)} * rows.pitch;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int byte = out * 4 + (half * 16 + threadIdx.x % 16) * 16;
          gradients[half][i] = {};
          if (row != kNoRow && byte < rows.bytes)
            gradients[half][i] = __ldcg(reinterpret_cast<const uint4*>(from + byte));
        }
      }
    }

    __device__ __forceinline__ void store(std::uint32_t planes) const {
      planes += swizzled<kLineBytes>(threadIdx.x / 8 % 2 * 32 + threadIdx.x % 8, threadIdx.x / 16);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          std::uint32_t high[4];
          std::uint32_t low[4];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const uint4& four = gradients[half][i];
            const std::uint32_t channels[] = {four.x, four.y, four.z, four.w};
            split<kExact>(channels[j], high[i], low[i]);
          }
          const std::uint32_t to = planes + (half * 64 + j * 8) * kLineBytes;
          ptx::store_shared16(to, high);
          if constexpr (kExact) ptx::store_shared16(to + kPlaneBytes, low);
        }
      }
    }
  };

  template <int kPiece>
  static __device__ __forceinline__ void produce(Stages& ring, const OuterArgs& args,
                                                 const PairSweep& sweep, int in, int out) {
    using Features = Gather<kPiece, PairFeed<kDepth>::kOwn, kHeight / 32, kPitch>;
    const Features features(args.features, in * 4);
    PairFeed<kDepth> feed(args.pairs, sweep);
    Share shares[2];
#pragma unroll
    for (Share& share : shares) share.load(feed, args.gradients, out);
#pragma unroll 1
    for (int iterations = uniform(ceil_div(sweep.count(), kDepth)); iterations > 0;) {
#pragma unroll
      for (Share& share : shares) {
        if (iterations-- <= 0) break;
        const typename Features::Rows inputs(share.input);
        ring.fill([&](std::uint32_t stage, std::uint32_t full) {
          features.copy(stage, inputs);
          share.store(stage + kGradientsAt);
          ptx::arrive(full);
        });
        share.load(feed, args.gradients, out);
      }
    }
  }

  static __device__ __forceinline__ void multiply(float (&sums)[kWidth / 2], std::uint32_t stage,
                                                  int consumer) {
    const int channel = consumer * 64 + threadIdx.x % kGroupThreads / 4 * 2;
    const std::uint32_t own = stage + threadIdx.x % 4 * kPitch + channel * 4;
    std::uint32_t left[4][4];
#pragma unroll
    for (int pair = 0; pair < kDepth; pair += 4) {
      const auto two = reinterpret_bits<uint2>(ptx::load_shared8(own + pair * kPitch));
      left[pair / 8][pair % 8 / 2] = two.x;
      left[pair / 8][pair % 8 / 2 + 1] = two.y;
    }
    multiply_float32<kExact>(sums, left, stage + kGradientsAt);
  }

  static __device__ __forceinline__ void store(const float (&sums)[kWidth / 2], float* to,
                                               std::int64_t pitch) {
    to += threadIdx.x % 32 / 4 * 2 * pitch + threadIdx.x % 4 * 8;
#pragma unroll
    for (int first = 0; first < kWidth / 2; first += 16) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* const own = sums + first + i;
        *reinterpret_cast<float4*>(to + i / 2 * pitch + first * 2 + i % 2 * 4) = {own[0], own[4],
                                                                                  own[8], own[12]};
      }
    }
  }
};

template <class Kind>
__global__ void __launch_bounds__(kRingThreads, 1)
    warpgroup_outer_products(const __grid_constant__ OuterArgs args) {
  extern __shared__ __align__(1024) char shared[];
  // The tiles of one chunk are neighbours, so that they find each other's rows in the cache.
  const int out = blockIdx.x % args.out_tiles * Kind::kWidth;
  const int in = blockIdx.x / args.out_tiles % args.in_tiles * kHeight;
  const int chunk = blockIdx.x / args.out_tiles / args.in_tiles;
  typename Kind::Stages ring(shared, Kind::kArrivals);
  const auto produce = [&] {
    const PairChunks chunks = args.chunks.settled();
    with_piece(min(args.features.piece, args.gradients.piece), [&](auto piece) {
      chunks.for_each_part(chunk, [&](Row slot, Row begin, Row end) {
        const PairSweep sweep(chunks, slot - chunk, begin, end);
        Kind::template produce<decltype(piece)::value>(ring, args, sweep, in, out);
      });
    });
  };
  const auto consume = [&](int consumer) {
    args.chunks.settled().for_each_part(chunk, [&](Row slot, Row begin, Row end) {
      float sums[Kind::kWidth / 2] = {};
      ptx::pin(sums);
      const int iterations = uniform(ceil_div(end - begin, Kind::kDepth));
      ring.template consume<Kind::kInFlight>(
          iterations, [&](std::uint32_t stage) { Kind::multiply(sums, stage, consumer); });
      ring.drain();
      ptx::pin(sums);
      const std::int64_t pitch = args.out_tiles * Kind::kWidth;
      const std::int64_t row = std::int64_t{slot} * args.in_tiles * kHeight + in + consumer * 64 +
                               threadIdx.x / 32 % 4 * 16;
      Kind::store(sums, args.partials + row * pitch + out, pitch);
    });
  };
  take_roles<120>(produce, consume);
}

template <class Kind>
void launch_kind(const OuterLaunch& call) {
  const OuterArgs& args = call.args;
  constexpr int kSharedBytes = Kind::Stages::kBytes;
  reserve_shared_memory<warpgroup_outer_products<Kind>>(kSharedBytes,
                                                        call.backend.context().device.index);
  const auto blocks = static_cast<unsigned>(args.chunks.count() * args.in_tiles * args.out_tiles);
  launch(warpgroup_outer_products<Kind>, {"a weight gradient", blocks, kRingThreads, kSharedBytes},
         call.backend, args);
}

template <class Element, std::size_t kIndex = 0>
void launch_halves(const OuterLaunch& call) {
  if constexpr (kIndex == sm90::kOuterWidths.size()) {
    throw Error("weight_gradient: no kernel was compiled for the planned tile");
  } else if (call.width != sm90::kOuterWidths[kIndex]) {
    launch_halves<Element, kIndex + 1>(call);
  } else {
    launch_kind<Halves<Element, sm90::kOuterWidths[kIndex]>>(call);
  }
}

}  // namespace

void launch_outer_wgmma(const OuterLaunch& call) {
  if (call.dtype == DType::kFloat16) return launch_halves<Float16>(call);
  if (call.dtype == DType::kBFloat16) return launch_halves<BFloat16>(call);
  call.allow_tf32 ? launch_kind<Singles<false>>(call) : launch_kind<Singles<true>>(call);
}

}  // namespace voxact::detail::gpu
