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
  static constexpr int kLag = kShape.lag;
  static constexpr int kCache = kShape.cache;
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

  /// Starts copying bytes `depth...` of a group's `inputs` to `to`. Absent rows become zeros.
  static __device__ __forceinline__ void load_rows(std::uint32_t to, const FusedArgs& args,
                                                   const Row* inputs, int depth) {
    constexpr int kChunks = kDepthBytes / 16;
    constexpr int kRowsAtOnce = kGroupThreads / kChunks;
    const unsigned first = threadIdx.x % kGroupThreads / kChunks;
    const unsigned chunk = threadIdx.x % kChunks;
    const unsigned byte = depth + chunk * 16;
    to += swizzled<kDepthBytes>(first, chunk);
    const char* const from = args.features + byte;
    Row rows[kGroupRows / kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kGroupRows / kRowsAtOnce; ++i) rows[i] = inputs[first + i * kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kGroupRows / kRowsAtOnce; ++i) {
      ptx::copy16_or_zero<(kCache >= 2)>(
          to + i * kRowsAtOnce * kDepthBytes,
          from + std::uint64_t{static_cast<std::uint32_t>(rows[i])} * args.feature_pitch,
          rows[i] != kNoRow && byte < args.feature_bytes);
    }
  }

  /// Starts copying the weights that meet those bytes, for the columns from `column`.
  static __device__ __forceinline__ void load_weights(std::uint32_t to, const FusedArgs& args,
                                                      int offset, int depth, int column) {
    constexpr int kChunks = kWeightRowBytes / 16;
    constexpr int kRowsAtOnce = kThreads / kChunks;
    const unsigned first = threadIdx.x / kChunks;
    const unsigned chunk = threadIdx.x % kChunks;
    const unsigned row = first + (kInOut ? depth / kElementBytes : column);
    const unsigned byte = chunk * 16 + (kInOut ? column * kElementBytes : depth);
    const char* const from = args.weights + offset * args.weight_offset_pitch + byte;
    to += swizzled<kWeightRowBytes>(first, chunk);
#pragma unroll
    for (int down = 0; down < kWeightRows; down += kRowsAtOnce) {
      if (down + kRowsAtOnce > kWeightRows && first + down >= kWeightRows) break;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const int across = panel * kWeightRowBytes;
        ptx::copy16_or_zero<(kCache >= 1)>(
            to + panel * kPanelBytes + down * kWeightRowBytes,
            from + std::uint64_t{row + down} * args.weight_pitch + across,
            row + down < args.weight_rows && byte + across < args.weight_bytes);
      }
    }
  }
};

}  // namespace voxact::detail::gpu
