// The persistent convolution on wgmma.
//
// A block keeps to one run of columns and takes tile after tile of 128 rows. Its producer gathers
// rows and has the copy engine bring weights, running on into the next tile while each consumer
// sums and writes a group of 64 rows. Sums are made in the order of kernel.cuh, with the same bits.
#include <algorithm>

#include "conv/epilogue.cuh"
#include "conv/gather.cuh"
#include "conv/group_moments.cuh"
#include "conv/split.cuh"
#include "conv/tensor_map.h"
#include "launch.h"
#include "ops/tiles_sm90.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

/// A stage holds a line of each of the tile's rows, and then the weights that meet it.
template <class ElementType, Tile kTile, WeightLayout kLayout, bool kExact>
struct Shape {
  using Element = ElementType;
  static constexpr bool kFloat32 = sizeof(Element) == 4;
  static constexpr bool kInOut = kLayout == WeightLayout::kInOut;
  static constexpr int kColumns = kTile.columns;
  static constexpr int kLineElements = kLineBytes / sizeof(Element);
  static constexpr int kPlanes = kExact ? 2 : 1;  ///< Of each offset's weights.
  static constexpr int kWeightsAt = kConsumers * kPanelBytes;
  static constexpr int kWeightBytes = kPlanes * kColumns * kLineBytes;
  static constexpr int kBoxRows = kInOut ? kLineElements : kColumns;
  static constexpr int kBoxes = kWeightBytes / (kBoxRows * kLineBytes);
  /// The tile's stages are counted for split weights, and TF32 has room for more.
  static constexpr int kStages = kTile.stages *
                                 (kWeightsAt + sizeof(Element) / 2 * kColumns * kLineBytes) /
                                 (kWeightsAt + kWeightBytes);
  using Stages = Ring<kStages, kWeightsAt + kWeightBytes>;

  /// What follows the ring. A warp writes its rows a line at a time.
  static constexpr int kPitch = kLineElements + Tile::kStagingPadding;
  struct alignas(16) Scratch {
    Element staging[kTileRows][kPitch];
    Affine<float> affines[kColumns];
    Row rows[kTileRows];
    Row live_rows;  ///< Read once: warps that disagreed on it would wait for each other for ever.
  };
  static constexpr int kSharedBytes = Stages::kBytes + sizeof(Scratch);
  static_assert(kSharedBytes <= 227 * 1024, "drop a stage");

  /// A box is a panel of [in][out] weights, or a plane of [out][in] ones.
  static __device__ __forceinline__ void load_box(std::uint32_t stage, const TensorMap& weights,
                                                  int box, int offset, int depth, int column,
                                                  std::uint32_t full) {
    const int plane = weights.first_plane + offset * kPlanes * weights.plane_direction;
    const std::uint32_t to = stage + kWeightsAt + box * (kWeightBytes / kBoxes);
    ptx::arrive_and_expect(full, kWeightBytes / kBoxes);
    if constexpr (kInOut) {
      ptx::copy_box(to, &weights.map, column * 2 + box * kLineBytes, depth / 2, plane, full);
    } else {
      ptx::copy_box(to, &weights.map, depth, column, plane + box, full);
    }
  }

  /// With 16-bit elements this only starts the product.
  static __device__ __forceinline__ void multiply(float (&sums)[kColumns / 2], std::uint32_t rows,
                                                  std::uint32_t weights) {
    if constexpr (kFloat32) {
      const int row = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 16;
      std::uint32_t left[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::load_matrices(left[i], rows + swizzled<kLineBytes>(row, i * 2 + threadIdx.x / 16 % 2));
      multiply_float32<kExact>(sums, left, weights);
    } else {
      // A depth of 16 is 32 bytes along a row, or 16 rows of [in][out] weights.
      constexpr int kWeightStride = kInOut ? 16 * kLineBytes : 32;
      const std::uint64_t a = ptx::describe<kLineBytes>(rows);
      const std::uint64_t b = ptx::describe<kLineBytes, kInOut ? kPanelBytes : 16>(weights);
      ptx::begin_wgmma();
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::wgmma<Element, false, kInOut>(sums, a + i * 32 / 16, b + i * kWeightStride / 16);
      ptx::commit_wgmma();
    }
  }
};

/// A block's tiles. The heaviest lie first and fall off steeply, so the blocks take the first round
/// in one direction, the next two in the other, and the rest to and fro.
struct Schedule {
  int worker;
  int workers;
  Row live_rows;

  __device__ int tile(int round) const {
    const bool forth = round < 2 ? round == 0 : round % 2 == 1;
    return round * workers + (forth ? worker : workers - 1 - worker);
  }
  __device__ bool has(int round) const { return tile(round) < ceil_div(live_rows, kTileRows); }
};

/// The offsets of all of a block's tiles in turn, as a warp of the producer sees them.
class Offsets {
 public:
  __device__ Offsets(const MapLayout& map, Schedule schedule) : map_(map), schedule_(schedule) {}

  /// Moves to the next offset and starts loading its entry. False at the end.
  __device__ __forceinline__ bool advance() {
    for (left_ &= left_ - 1; left_ == 0;) {
      if (++word_ == map_.words) {
        word_ = 0;
        ++round_;
      }
      if (!schedule_.has(round_)) return false;
      const Row position = schedule_.tile(round_) * kTileRows + threadIdx.x;
      if (map_.identity) {
        own_ = left_ = 1;
        entry_ = position < schedule_.live_rows ? position : kNoRow;
        return true;
      }
      const int group = position / kGroupRows;
      const std::uint32_t own = map_.mask(group, word_);
      left_ = uniform(own | map_.mask(group ^ 1, word_));
      own_ = uniform(own);
      entries_ = map_.entries_of(group, word_ * kWordBits) + threadIdx.x % kGroupRows;
      const int bit = threadIdx.x % 32;
      if ((own >> bit & 1U) != 0) ptx::prefetch_to_l2(entries_ + bit * kGroupRows);
    }
    if (is_own()) entry_ = entries_[lowest_bit(left_) * kGroupRows];
    return true;
  }

  __device__ int offset() const { return word_ * kWordBits + lowest_bit(left_); }
  /// Whether this warp's group uses the offset, and if so which row this thread's position reads.
  __device__ bool is_own() const { return (left_ & -left_ & own_) != 0; }
  __device__ Row entry() const { return entry_; }

 private:
  const MapLayout& map_;
  Schedule schedule_;
  int round_ = 0;
  int word_ = -1;
  const Row* entries_ = nullptr;
  std::uint32_t own_ = 0;
  std::uint32_t left_ = 0;
  Row entry_ = kNoRow;
};

template <class Shape, int kPiece>
__device__ __forceinline__ void produce(typename Shape::Stages& ring, const FusedArgs& args,
                                        const TensorMap& weights, Schedule schedule, int column) {
  using Features = Gather<kPiece, 32, 1>;
  const Features features(args.features, 0);
  const int warp = uniform(threadIdx.x / 32);
  Offsets ahead(args.map, schedule);
  for (bool more = ahead.advance(); more;) {
    const int offset = ahead.offset();
    const bool is_own = ahead.is_own();
    const typename Features::Rows rows(ahead.entry());
    more = ahead.advance();
#pragma unroll 1
    for (int depth = 0; depth < args.features.bytes; depth += kLineBytes) {
      ring.fill([&](std::uint32_t stage, std::uint32_t full) {
        if (warp < Shape::kBoxes && ptx::elect_one())
          Shape::load_box(stage, weights, warp, offset, depth, column, full);
        if (is_own) features.copy(stage, rows, depth);
      });
    }
  }
}

/// Two lanes share a row of the residual, which the epilogue would otherwise wait for line by line.
template <class Shape>
__device__ __forceinline__ void prefetch_residual(const FusedOutput& to, Row row, int column) {
  const ConstMatrix& residual = to.epilogue.residual;
  if (residual.data == nullptr || row == kNoRow) return;
  const int end = min(column + Shape::kColumns, to.channels);
  for (int at = column + threadIdx.x / 16 % 2 * Shape::kLineElements; at < end;
       at += 2 * Shape::kLineElements) {
    ptx::prefetch_to_l2(&residual.at<typename Shape::Element>(row, at));
  }
}

template <class Shape>
__device__ __forceinline__ void consume(typename Shape::Stages& ring, const FusedArgs& args,
                                        typename Shape::Scratch& scratch, Schedule schedule,
                                        int column, int consumer) {
  const MapLayout& map = args.map;
  const int iterations = ceil_div(args.features.bytes, kLineBytes);
  const int first_row = consumer * kGroupRows + threadIdx.x / 32 % 4 * 16;
  const int own_row = first_row + threadIdx.x % 16;
  const auto row_in = [&](int round) {
    return schedule.has(round) ? map.row(schedule.tile(round) * kTileRows + own_row) : kNoRow;
  };
  Row next_row = row_in(0);
  for (int round = 0; schedule.has(round); ++round) {
    const int group = schedule.tile(round) * kConsumers + consumer;
    if (threadIdx.x % 32 < 16) scratch.rows[own_row] = next_row;
    prefetch_residual<Shape>(args.output, next_row, column);
    next_row = row_in(round + 1);

    // Sum the group's offsets. A branch around a single product would make the compiler wait for
    // it.
    float sums[Shape::kColumns / 2] = {};
    ptx::pin(sums);
    for (int word = 0; word < map.words; ++word) {
      const std::uint32_t own = uniform(map.used(group, word));
      const std::uint32_t other = uniform(map.used(group ^ 1, word));
      for (std::uint32_t left = own | other; left != 0; left &= left - 1) {
        if ((left & -left & own) == 0) {
          ring.skip(iterations);
          continue;
        }
        ring.template consume<!Shape::kFloat32>(iterations, [&](std::uint32_t stage) {
          Shape::multiply(sums, stage + consumer * kPanelBytes, stage + Shape::kWeightsAt);
        });
      }
    }
    ring.drain();
    ptx::pin(sums);

    // Write them.
    using Output = WarpOutput<typename Shape::Element, 16, Shape::kLineElements, Shape::kPitch>;
#pragma unroll
    for (int across = 0; across < Shape::kColumns; across += Shape::kLineElements) {
      const Output output{.staging = scratch.staging[first_row],
                          .rows = scratch.rows + first_row,
                          .affines = scratch.affines + across,
                          .column = column + across};
      output.store(sums + across / 2, args.output);
      __syncwarp();
      if (args.output.moments.rows == nullptr) continue;
      ptx::sync_warpgroup(1 + consumer);
      measure_group<typename Shape::Element, Shape::kLineElements, Shape::kPitch>(
          scratch.staging[consumer * kGroupRows], scratch.rows + consumer * kGroupRows, group,
          column + across, args.output);
      ptx::sync_warpgroup(1 + consumer);
    }
  }
}

template <class Shape>
__global__ void __launch_bounds__(kRingThreads, 1)
    persistent_convolution(const __grid_constant__ TensorMap weights,
                           const __grid_constant__ FusedArgs args, int column_tiles) {
  extern __shared__ __align__(1024) char shared[];
  auto& scratch = *reinterpret_cast<typename Shape::Scratch*>(shared + Shape::Stages::kBytes);
  const int column = blockIdx.x % column_tiles * Shape::kColumns;
  // Stop at the device's count, which is 0 if the map failed verification.
  if (threadIdx.x == kRingThreads - 1) scratch.live_rows = *args.map.live_rows;
  if (threadIdx.x < Shape::kColumns) {
    const int own = min(column + static_cast<int>(threadIdx.x), args.output.channels - 1);
    scratch.affines[threadIdx.x] = args.output.epilogue.affine<float>(own);
  }
  // Each thread of the producer arrives for its rows, and one for each box of weights.
  typename Shape::Stages ring(shared, kGroupThreads + Shape::kBoxes);
  const auto schedule = [&] {
    return Schedule{.worker = static_cast<int>(blockIdx.x) / column_tiles,
                    .workers = static_cast<int>(gridDim.x) / column_tiles,
                    .live_rows = uniform(scratch.live_rows)};
  };
  take_roles<120>(
      [&] {
        with_piece(args.features.piece, [&](auto piece) {
          produce<Shape, decltype(piece)::value>(ring, args, weights, schedule(), column);
        });
      },
      [&](int consumer) { consume<Shape>(ring, args, scratch, schedule(), column, consumer); });
}

template <class Shape>
void launch_shape(const FusedLaunch& call) {
  const FusedArgs& args = call.args;
  reserve_shared_memory<persistent_convolution<Shape>>(Shape::kSharedBytes,
                                                       call.backend.context().device.index);
  const int column_tiles = ceil_div(args.output.channels, Shape::kColumns);
  const int workers = std::clamp(call.backend.traits().multiprocessors / column_tiles, 1,
                                 args.map.positions / kTileRows);
  launch(persistent_convolution<Shape>,
         {"a convolution", workers * column_tiles, kRingThreads, Shape::kSharedBytes}, call.backend,
         make_tensor_map(args.weights, args.weight_rows, args.map.volume * Shape::kPlanes,
                         args.weight_offset_pitch, Shape::kBoxRows),
         args, column_tiles);
}

template <class Element, const auto& kTiles, std::size_t kIndex = 0>
void launch_listed(const FusedLaunch& call) {
  if constexpr (kIndex == kTiles.size()) {
    throw Error("conv: no kernel was compiled for the planned tile");
  } else if constexpr (!kTiles[kIndex].persistent()) {
    launch_listed<Element, kTiles, kIndex + 1>(call);
  } else if (call.tile != kTiles[kIndex]) {
    launch_listed<Element, kTiles, kIndex + 1>(call);
  } else if constexpr (sizeof(Element) == 4) {
    call.allow_tf32 ? launch_shape<Shape<float, kTiles[kIndex], WeightLayout::kOutIn, false>>(call)
                    : launch_shape<Shape<float, kTiles[kIndex], WeightLayout::kOutIn, true>>(call);
  } else if (call.layout == WeightLayout::kInOut) {
    launch_shape<Shape<Element, kTiles[kIndex], WeightLayout::kInOut, false>>(call);
  } else {
    launch_shape<Shape<Element, kTiles[kIndex], WeightLayout::kOutIn, false>>(call);
  }
}

}  // namespace

template <class Element>
void launch_persistent(const FusedLaunch& launch) {
  if constexpr (sizeof(Element) == 4) {
    launch_listed<Element, sm90::kFloat32Tiles>(launch);
  } else {
    launch_listed<Element, sm90::kTiles>(launch);
  }
}

template void launch_persistent<Float16>(const FusedLaunch&);
template void launch_persistent<BFloat16>(const FusedLaunch&);
template void launch_persistent<float>(const FusedLaunch&);

}  // namespace voxact::detail::gpu
