// One pipeline stage in shared memory: gathered rows, then weights. Both matrix units read it.
#pragma once

#include <cstdint>

#include "conv/fused.h"
#include "conv/ptx.cuh"

namespace voxact::detail::gpu {

inline constexpr int kGroupThreads = 128;

/// Where 16-byte `chunk` of `row` lies in a panel. This is the tensor cores' 128- or 64-byte
/// swizzle, which also spreads the eight rows of an ldmatrix over all banks.
template <int kRowBytes>
__device__ __forceinline__ std::uint32_t swizzled(unsigned row, unsigned chunk) {
  static_assert(kRowBytes == 64 || kRowBytes == 128);
  return row * kRowBytes + (chunk ^ (kRowBytes == 128 ? row & 7 : row >> 1 & 3)) * 16;
}

template <class ElementType, Tile kShape, WeightLayout kLayout>
struct Stage {
  using Element = ElementType;
  static constexpr Tile kTile = kShape;
  static constexpr int kGroups = kShape.groups;
  static constexpr int kThreads = kShape.threads();
  static constexpr int kColumns = kShape.columns;
  static constexpr int kStages = kShape.stages;
  static constexpr int kBytes = kShape.stage_bytes();
  static constexpr int kOperandBytes = kShape.operand_bytes();
  static constexpr int kDepthBytes = kShape.depth_bytes;
  static constexpr int kGroupBytes = kGroupRows * kDepthBytes;
  static constexpr int kWeightsAt = kGroups * kGroupBytes;

  // Weights keep the layout they have in memory. [out][in] is one panel with a row per column;
  // [in][out] is a row per input channel, cut into panels that the swizzle can cover.
  static constexpr bool kInOut = kLayout == WeightLayout::kInOut;
  static constexpr int kElementBytes = sizeof(Element);
  static constexpr int kColumnBytes = kColumns * kElementBytes;
  static constexpr int kWeightRows = kInOut ? kDepthBytes / kElementBytes : kColumns;
  static constexpr int kWeightRowBytes = !kInOut ? kDepthBytes : kColumnBytes % 128 == 0 ? 128 : 64;
  static constexpr int kPanels = kInOut ? kColumnBytes / kWeightRowBytes : 1;
  static constexpr int kPanelBytes = kWeightRows * kWeightRowBytes;

  static_assert(kBytes % 1024 == 0 && kPanelBytes % 1024 == 0, "the swizzle repeats every 1 KiB");
  static_assert(kWeightsAt + kPanels * kPanelBytes == kBytes);
};

/// One thread's share of the copies that fill a stage. What does not change between steps is worked
/// out once: a small cloud's time is the latency of its heaviest tile's steps.
template <class Stage>
class StageLoader {
 public:
  /// `inputs` is the shared address of the group's input rows, [offset][kGroupRows].
  __device__ StageLoader(const FusedArgs& args, std::uint32_t inputs, int own_group, int column)
      : args_(args) {
    const unsigned first_row = threadIdx.x % kGroupThreads / kRowChunks;
    const unsigned row_chunk = threadIdx.x % kRowChunks;
    inputs_ = ptx::opaque(inputs + first_row * 4);
    rows_at_ = ptx::opaque(own_group * Stage::kGroupBytes +
                           swizzled<Stage::kDepthBytes>(first_row, row_chunk));
    features_ = ptx::opaque(args.features + row_chunk * 16);
    feature_bytes_left_ = ptx::opaque(args.feature_bytes - static_cast<int>(row_chunk * 16));

    const unsigned first = threadIdx.x / kWeightChunks;
    const unsigned chunk = threadIdx.x % kWeightChunks;
    const int row = first + (Stage::kInOut ? 0 : column);
    const int byte = chunk * 16 + (Stage::kInOut ? column * Stage::kElementBytes : 0);
    weights_at_ = ptx::opaque(Stage::kWeightsAt + swizzled<Stage::kWeightRowBytes>(first, chunk));
    weights_ = ptx::opaque(args.weights + std::int64_t{row} * args.weight_pitch + byte);
    weight_rows_left_ = ptx::opaque(args.weight_rows - row);
    weight_bytes_left_ = ptx::opaque(args.weight_bytes - byte);
  }

  /// Starts copying bytes `depth...` of the rows at one offset of the word. Absent rows are zeros.
  __device__ __forceinline__ void load_rows(std::uint32_t stage, int bit, int depth) const {
    constexpr int kRowsAtOnce = kGroupThreads / kRowChunks;
    constexpr int kCopies = kGroupRows / kRowsAtOnce;
    std::uint32_t rows[kCopies];
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      rows[i] = ptx::load_shared(inputs_ + (bit * kGroupRows + i * kRowsAtOnce) * 4);
    }
    const char* const from = features_ + depth;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      ptx::copy16_or_zero(stage + rows_at_ + i * kRowsAtOnce * Stage::kDepthBytes,
                          from + std::uint64_t{rows[i]} * args_.feature_pitch,
                          static_cast<Row>(rows[i]) != kNoRow && depth < feature_bytes_left_);
    }
  }

  /// Starts copying the weights that meet those bytes.
  __device__ __forceinline__ void load_weights(std::uint32_t stage, int offset, int depth) const {
    constexpr int kRowsAtOnce = Stage::kThreads / kWeightChunks;
    const int row = Stage::kInOut ? static_cast<unsigned>(depth) / Stage::kElementBytes : 0;
    const int byte = Stage::kInOut ? 0 : depth;
    const char* const from = weights_ + (offset * args_.weight_offset_pitch + byte);
#pragma unroll
    for (int down = 0; down < Stage::kWeightRows; down += kRowsAtOnce) {
      const bool ragged = down + kRowsAtOnce > Stage::kWeightRows;
      if (ragged && threadIdx.x / kWeightChunks + down >= Stage::kWeightRows) break;
#pragma unroll
      for (int panel = 0; panel < Stage::kPanels; ++panel) {
        const int across = panel * Stage::kWeightRowBytes;
        ptx::copy16_or_zero(
            stage + weights_at_ + panel * Stage::kPanelBytes + down * Stage::kWeightRowBytes,
            from + std::uint64_t{static_cast<unsigned>(row + down)} * args_.weight_pitch + across,
            row + down < weight_rows_left_ && byte + across < weight_bytes_left_);
      }
    }
  }

 private:
  static constexpr int kRowChunks = Stage::kDepthBytes / 16;
  static constexpr int kWeightChunks = Stage::kWeightRowBytes / 16;

  const FusedArgs& args_;
  std::uint32_t inputs_;
  std::uint32_t rows_at_;
  std::uint32_t weights_at_;
  const char* features_;
  const char* weights_;
  int feature_bytes_left_;
  int weight_rows_left_;
  int weight_bytes_left_;
};

}  // namespace voxact::detail::gpu
