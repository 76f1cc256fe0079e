// The fused gather-multiply-scatter kernel, for either matrix unit.
//
// A block owns a tile of output rows and columns, and sums over the offsets in its mask in rising
// order. Nothing is added to global memory, so the tiling cannot change a bit of the result.
#pragma once

#include <utility>

#include "conv/epilogue.cuh"
#include "conv/group_moments.cuh"
#include "conv/stage.cuh"
#include "launch.h"
#include "runtime.h"

namespace voxact::detail::gpu {

/// Walks the iterations of one mask word: its offsets, and within each the depth of a row.
template <int kDepthBytes>
struct Cursor {
  std::uint32_t offsets;
  int depth = 0;

  __device__ bool done() const { return offsets == 0; }
  __device__ int offset() const { return __ffs(offsets) - 1; }
  __device__ bool is_in(std::uint32_t mask) const { return (offsets & -offsets & mask) != 0; }

  __device__ void advance(int row_bytes) {
    depth += kDepthBytes;
    if (depth < row_bytes) return;
    depth = 0;
    offsets &= offsets - 1;
  }
};

/// The offsets of one mask word that this thread's group uses, and that any group of the tile does.
struct Masks {
  std::uint32_t own;
  std::uint32_t tile;
};

template <class Stage>
__device__ __forceinline__ Masks load_masks(const MapLayout& map, int group, int word) {
  if (map.identity) return {1, 1};
  const std::uint32_t own = ptx::load_now(&map.mask(group, word));
  return {own, Stage::kGroups == 1 ? own : own | ptx::load_now(&map.mask(group ^ 1, word))};
}

/// Streams one mask word's rows and weights through the stages and into `unit`.
template <class Unit>
__device__ __forceinline__ void sum_word(Unit& unit, const FusedArgs& args, std::uint32_t stages,
                                         const StageLoader<typename Unit::Stage>& loader,
                                         Masks masks, int first_offset, int own_group) {
  using Stage = typename Unit::Stage;
  constexpr int kPerRound = Stage::kTile.stages_per_round;
  static_assert(Stage::kStages % kPerRound == 0, "a round must not wrap around the stages");
  // A stage is refilled once every warp has passed a barrier after it finished reading it.
  constexpr int kAhead = Stage::kTile.rounds_ahead();
  const auto next = [&](std::uint32_t& stage) {
    stage = stage + Stage::kBytes == stages + Stage::kStages * Stage::kBytes
                ? stages
                : stage + Stage::kBytes;
  };
  const int own_rows = own_group * Stage::kGroupBytes;

  Cursor<Stage::kDepthBytes> ahead{masks.tile};
  std::uint32_t filling = stages;
  const auto fill = [&] {
#pragma unroll
    for (int iteration = 0; iteration < kPerRound && !ahead.done(); ++iteration) {
      const int bit = ahead.offset();
      loader.load_weights(filling, first_offset + bit, ahead.depth);
      if (Stage::kGroups == 1 || ahead.is_in(masks.own))
        loader.load_rows(filling, bit, ahead.depth);
      ahead.advance(args.features.bytes);
      next(filling);
    }
    ptx::commit_copies();
  };
#pragma unroll 1
  for (int round = 0; round < kAhead; ++round) fill();

  Cursor<Stage::kDepthBytes> now{masks.tile};
  std::uint32_t reading = stages;
  const auto multiply = [&] {
#pragma unroll
    for (int iteration = 0; iteration < kPerRound; ++iteration) {
      if (Stage::kGroups == 1 ? !now.done() : now.is_in(masks.own))
        unit.multiply_stage(reading + own_rows, reading + Stage::kWeightsAt);
      now.advance(args.features.bytes);
      next(reading);
    }
  };
#pragma unroll 1
  while (!now.done()) {
    ptx::wait_copies<kAhead - 1>();
    Unit::publish_copies();
    __syncthreads();
    unit.overlap(multiply, fill);
  }
  __syncthreads();
}

template <class Unit>
__global__ void __launch_bounds__(Unit::Stage::kThreads, Unit::kBlocksPerMultiprocessor)
    fused_convolution(const __grid_constant__ FusedArgs args, int column_tiles) {
#if __CUDA_ARCH__ >= 800
  using Stage = typename Unit::Stage;
  extern __shared__ __align__(1024) char shared[];
  const MapLayout& map = args.map;
  // The shuffle tells the compiler that a warp agrees on its group.
  const int own_group = Stage::kGroups == 1 ? 0 : __shfl_sync(~0U, threadIdx.x / kGroupThreads, 0);
  const int group = blockIdx.x / column_tiles * Stage::kGroups + own_group;
  const int column = blockIdx.x % column_tiles * Stage::kColumns;
  const int thread = threadIdx.x % kGroupThreads;

  auto* const affines = reinterpret_cast<Affine<float>*>(shared + Stage::kOperandBytes);
  Row* const rows = reinterpret_cast<Row*>(affines + Stage::kColumns) +
                    own_group * kGroupRows * (1 + min(map.volume, kWordBits));
  Row* const inputs = rows + kGroupRows;

  // Stop at the device's count, which is 0 if the map failed verification.
  const auto live_rows = static_cast<Row>(ptx::load_now(map.live_rows));
  Masks masks = load_masks<Stage>(map, group, 0);
  if (group * kGroupRows >= round_up(live_rows, kTileRows)) return;
  constexpr int kCopiers = kGroupRows / 4;
  const int four_rows = thread % kCopiers * 4;
  if (map.identity) {
    static_assert(kGroupThreads >= kGroupRows);
    const Row row = group * kGroupRows + thread;
    if (thread < kGroupRows) rows[thread] = inputs[thread] = row < live_rows ? row : kNoRow;
  } else if (thread < kCopiers) {
    ptx::copy_or_zero(ptx::shared_address(rows + four_rows),
                      map.row_at + group * kGroupRows + four_rows, true);
  }

  const StageLoader<Stage> loader(args, ptx::shared_address(inputs), own_group, column);
  Unit unit;
  for (int word = 0; word < map.words; ++word) {
    // Bring this word's input rows to shared memory.
    if (word > 0) masks = load_masks<Stage>(map, group, word);
#pragma unroll
    for (int first = 0; first < kWordBits; first += kGroupThreads / kCopiers) {
      const int bit = first + thread / kCopiers;
      if (map.identity || (masks.own >> bit & 1U) == 0) continue;
      ptx::copy_or_zero(ptx::shared_address(inputs + bit * kGroupRows + four_rows),
                        map.entries_of(group, word * kWordBits + bit) + four_rows, true);
    }
    ptx::commit_copies();
    // Meanwhile, fold the epilogue's vectors.
#pragma unroll 1
    for (int own = threadIdx.x; word == 0 && own < Stage::kColumns; own += Stage::kThreads) {
      affines[own] =
          args.output.epilogue.affine<float>(min(column + own, args.output.channels - 1));
    }
    ptx::wait_copies<0>();
    __syncthreads();
    sum_word(unit, args, ptx::shared_address(shared), loader, masks, word * kWordBits, own_group);
  }

  unit.finish();
  constexpr int kPitch = Stage::kColumns + Tile::kStagingPadding;
  using Output = WarpOutput<typename Unit::Element, Unit::kWarpRows, Unit::kWarpColumns, kPitch>;
  const int down = Unit::first_row();
  const int across = Unit::first_column();
  const Output output{.staging = reinterpret_cast<typename Unit::Element*>(shared) +
                                 (own_group * kGroupRows + down) * kPitch + across,
                      .rows = rows + down,
                      .affines = affines + across,
                      .column = column + across};
  output.store(unit.sums, args.output);
  if (args.output.moments.rows == nullptr) return;
  __syncthreads();
  measure_group<typename Unit::Element, Stage::kColumns, kPitch>(
      reinterpret_cast<typename Unit::Element*>(shared) + own_group * kGroupRows * kPitch, rows,
      group, column, args.output);
#endif
}

template <class Unit>
void launch_fused(const FusedLaunch& call) {
  constexpr Tile kTile = Unit::Stage::kTile;
  reserve_shared_memory<fused_convolution<Unit>>(kTile.shared_bytes(kWordBits),
                                                 call.backend.context().device.index);
  const FusedArgs& args = call.args;
  const int column_tiles = ceil_div(args.output.channels, kTile.columns);
  launch(fused_convolution<Unit>,
         {"a convolution", args.map.positions / kTile.rows() * column_tiles, kTile.threads(),
          static_cast<unsigned>(kTile.shared_bytes(args.map.volume))},
         call.backend, args, column_tiles);
}

/// Launches the instance of `Unit` for the launch's tile, which is one of `kTiles`, and layout.
template <template <class> class Unit, class Element, const auto& kTiles, std::size_t kIndex = 0>
void launch_listed(const FusedLaunch& launch) {
  if constexpr (kIndex == kTiles.size()) {
    throw Error("conv: no kernel was compiled for the planned tile");
  } else if constexpr (kTiles[kIndex].persistent()) {
    launch_listed<Unit, Element, kTiles, kIndex + 1>(launch);
  } else if (launch.tile != kTiles[kIndex]) {
    launch_listed<Unit, Element, kTiles, kIndex + 1>(launch);
  } else if (launch.layout == WeightLayout::kInOut) {
    launch_fused<Unit<Stage<Element, kTiles[kIndex], WeightLayout::kInOut>>>(launch);
  } else {
    launch_fused<Unit<Stage<Element, kTiles[kIndex], WeightLayout::kOutIn>>>(launch);
  }
}

}  // namespace voxact::detail::gpu
