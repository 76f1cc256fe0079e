// How a warp of a producer copies rows into a stage.
//
// No other warp hides this one's latencies, and a slow producer starves the tensor cores. So the
// size of a piece is a constant, and what does not change between stages is worked out once.
#pragma once

#include <cstdint>
#include <type_traits>

#include "conv/operand.h"
#include "conv/ring.cuh"

namespace voxact::detail::gpu {

/// Calls `work` with `piece` as a constant.
template <class Work>
__device__ __forceinline__ void with_piece(int piece, const Work& work) {
  if (piece == 16) {
    work(std::integral_constant<int, 16>());
  } else if (piece == 8) {
    work(std::integral_constant<int, 8>());
  } else {
    work(std::integral_constant<int, 4>());
  }
}

/// Copies `kLines` lines of each of `kRows` rows. They go to rows `kPitch` bytes apart; or, if that
/// is 0, to swizzled panels, one for each line. What is absent becomes zeros.
template <int kPiece, int kRows, int kLines, int kPitch = 0>
class Gather {
  static constexpr int kLanes = kLineBytes / kPiece;  ///< That share a row.
  static constexpr int kAtOnce = 32 / kLanes;
  static constexpr int kCopies = kRows / kAtOnce;

 public:
  /// The rows that a thread has a piece of.
  struct Rows {
    Row numbers[kCopies];

    /// From the lanes that name the warp's rows in `own`, beginning with `first_lane`.
    __device__ __forceinline__ explicit Rows(Row own, int first_lane = 0) {
#pragma unroll
      for (int i = 0; i < kCopies; ++i)
        numbers[i] = __shfl_sync(~0U, own, first_lane + threadIdx.x % 32 / kLanes + i * kAtOnce);
    }
  };

  /// The warps' rows follow each other in the stage.
  __device__ Gather(const StreamedRows& source, int first_byte) : pitch_(source.pitch) {
    const int byte = threadIdx.x % kLanes * kPiece;
    const int row = threadIdx.x / 32 * kRows + threadIdx.x % 32 / kLanes;
    from_ = ptx::opaque(source.first + first_byte + byte);
    bytes_left_ = ptx::opaque(source.bytes - first_byte - byte);
    place_ = ptx::opaque(kPitch == 0 ? swizzled<kLineBytes>(row, byte / 16) + byte % 16
                                     : row * kPitch + byte);
  }

  /// Starts the copies, `depth` bytes further along the rows.
  __device__ __forceinline__ void copy(std::uint32_t to, const Rows& rows, int depth = 0) const {
    const char* const from = ptx::opaque(from_ + depth);
    to += place_;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const char* const source =
          from + std::uint64_t{static_cast<unsigned>(rows.numbers[i])} * pitch_;
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        const std::uint32_t place =
            kPitch == 0 ? swizzled_below<kLineBytes>(to, i * kAtOnce) + line * kPanelBytes
                        : to + i * kAtOnce * kPitch + line * kLineBytes;
        ptx::copy_or_zero<kPiece>(
            place, source + line * kLineBytes,
            rows.numbers[i] != kNoRow && depth + line * kLineBytes < bytes_left_);
      }
    }
  }

 private:
  const char* from_;
  std::uint32_t pitch_;
  int bytes_left_;
  std::uint32_t place_;
};

}  // namespace voxact::detail::gpu
