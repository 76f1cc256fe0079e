// One pipeline stage in shared memory: gathered rows, then weights. Both matrix units read it.
#pragma once

#include <cstdint>
#include <numeric>

#include "conv/fused.h"
#include "conv/ptx.cuh"
#include "conv/swizzle.cuh"

namespace voxact::detail::gpu {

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
  static constexpr int kWeightRowBytes = !kInOut ? kDepthBytes : std::gcd(kColumnBytes, 128);
  static constexpr int kPanels = kInOut ? kColumnBytes / kWeightRowBytes : 1;
  static constexpr int kPanelBytes = kWeightRows * kWeightRowBytes;

  static_assert(kBytes % (8 * kDepthBytes) == 0 && kBytes % (8 * kWeightRowBytes) == 0,
                "a swizzle repeats every eight rows");
  static_assert(kWeightsAt + kPanels * kPanelBytes == kBytes);
};

/// One thread's share of the copies that fill a stage. What does not change between iterations is
/// worked out once: a small cloud's time is the latency of its heaviest tile's iterations.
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
    features_ = ptx::opaque(args.features.first + row_chunk * 16);
    feature_bytes_left_ = ptx::opaque(args.features.bytes - static_cast<int>(row_chunk * 16));

    const unsigned first = threadIdx.x / kWeightChunks;
    const unsigned chunk = threadIdx.x % kWeightChunks;
    const int row = first + (Stage::kInOut ? 0 : column);
    const int byte = chunk * 16 + (Stage::kInOut ? column * Stage::kElementBytes : 0);
    weights_at_ = ptx::opaque(Stage::kWeightsAt + swizzled<Stage::kWeightRowBytes>(first, chunk));
    weights_ = ptx::opaque(args.weights.first + std::int64_t{row} * args.weights.pitch + byte);
    weight_rows_left_ = ptx::opaque(args.weight_rows - row);
    weight_bytes_left_ = ptx::opaque(args.weights.bytes - byte);
  }

  /// Starts copying bytes `depth...` of the rows at one offset of the word. Absent rows are zeros.
  __device__ __forceinline__ void load_rows(std::uint32_t stage, int bit, int depth) const {
    if constexpr (Stage::kTile.kind == TileKind::kRagged) {
      if (args_.features.piece == 8) return load_pieces<8>(stage, bit, depth);
      if (args_.features.piece == 4) return load_pieces<4>(stage, bit, depth);
    }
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
      ptx::copy_or_zero(stage + rows_at_ + i * kRowsAtOnce * Stage::kDepthBytes,
                        from + std::uint64_t{rows[i]} * args_.features.pitch,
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
        ptx::copy_or_zero(
            stage + weights_at_ + panel * Stage::kPanelBytes + down * Stage::kWeightRowBytes,
            from + std::uint64_t{static_cast<unsigned>(row + down)} * args_.weights.pitch + across,
            row + down < weight_rows_left_ && byte + across < weight_bytes_left_);
      }
    }
  }

 private:
  static constexpr int kRowChunks = Stage::kDepthBytes / 16;
  static constexpr int kWeightChunks = Stage::kWeightRowBytes / 16;

  /// load_rows, for rows that are not whole chunks. A thread takes the same piece of adjacent rows.
  template <int kPiece>
  __device__ __forceinline__ void load_pieces(std::uint32_t stage, int bit, int depth) const {
    constexpr int kRowThreads = Stage::kDepthBytes / kPiece;
    constexpr int kCopies = kGroupRows * kRowThreads / kGroupThreads;
    const unsigned own = threadIdx.x % kGroupThreads;
    const unsigned first = own / kRowThreads * kCopies;
    const int byte = own % kRowThreads * kPiece;
    const std::uint32_t inputs = inputs_ + (bit * kGroupRows + first - own / kRowChunks) * 4;
    std::uint32_t rows[kCopies];
#pragma unroll
    for (int i = 0; i < kCopies; i += kCopies < 4 ? 1 : 4) {
      if constexpr (kCopies < 4) {
        rows[i] = ptx::load_shared(inputs + i * 4);
      } else {
        ptx::load_shared16(rows + i, inputs + i * 4);
      }
    }
    const std::uint32_t to = stage + threadIdx.x / kGroupThreads * Stage::kGroupBytes +
                             swizzled<Stage::kDepthBytes>(first, byte / 16) + byte % 16;
    const char* const from = ptx::opaque(args_.features.first + depth + byte);
    const bool inside = depth + byte < args_.features.bytes;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      ptx::copy_or_zero<kPiece>(swizzled_below<Stage::kDepthBytes>(to, i),
                                from + std::uint64_t{rows[i]} * args_.features.pitch,
                                static_cast<Row>(rows[i]) != kNoRow && inside);
    }
  }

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
