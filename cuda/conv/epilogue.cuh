// From a warp's sums to its rows of the output.
//
// Matrix units leave each thread two columns of many rows. The residual and the result go through
// shared memory, so that a warp reads and writes global memory in whole runs of a row.
#pragma once

#include <numeric>
#include <type_traits>

#include "conv/fused.h"
#include "conv/ptx.cuh"

namespace voxact::detail::gpu {

template <class Element>
struct alignas(2 * sizeof(Element)) TwoElements {
  Element low;
  Element high;

  static __device__ __forceinline__ TwoElements rounded(float low, float high) {
    if constexpr (std::is_same_v<Element, Float16>) {
      return reinterpret_bits<TwoElements>(ptx::pack_float16(low, high));
    } else if constexpr (std::is_same_v<Element, BFloat16>) {
      return reinterpret_bits<TwoElements>(ptx::pack_bfloat16(low, high));
    } else {
      return {low, high};
    }
  }
};

/// The rows and columns of a tile that one warp writes, staged in rows of `kPitch` elements.
template <class Element, int kRows, int kColumns, int kPitch>
struct WarpOutput {
  using Two = TwoElements<Element>;

  Element* staging;  ///< The warp's first element.
  const Row* rows;
  const Affine<float>* affines;
  int column;

  /// Each part is a pass over the registers, so that no element pays for a part that is absent.
  __device__ __forceinline__ void store(float* sums, const FusedOutput& to) const {
    const EpilogueTerms& terms = to.epilogue;
    for_each_pair(sums, [&](float* pair, Two& /*staged*/, int across) {
      const float4 both = *reinterpret_cast<const float4*>(affines + across);
      pair[0] = fmaf(pair[0], both.x, both.y);
      pair[1] = fmaf(pair[1], both.z, both.w);
    });
    if (terms.residual.data != nullptr) {
      stage_residual(to);
      for_each_pair(sums, [](float* pair, Two& staged, int /*across*/) {
        const Two residual = staged;
        pair[0] += static_cast<float>(residual.low);
        pair[1] += static_cast<float>(residual.high);
      });
    }
    const auto slope = static_cast<float>(terms.negative_slope);
    if (terms.activation == Activation::kRelu) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) sums[i] = activated(sums[i], Activation::kRelu, slope);
    } else if (terms.activation == Activation::kLeakyRelu) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) sums[i] = activated(sums[i], Activation::kLeakyRelu, slope);
    }
    for_each_pair(sums, [](float* pair, Two& staged, int /*across*/) {
      staged = Two::rounded(pair[0], pair[1]);
    });
    __syncwarp();
    if (to.piece == 16) {
      write_out<uint4>(to);
    } else if (to.piece == 8) {
      write_out<uint2>(to);
    } else if (to.piece == 4 || sizeof(Element) == 4) {
      write_out<std::uint32_t>(to);
    } else if constexpr (sizeof(Element) == 2) {
      for_each_run<2, 4>(to.channels, [&](const Element* staged, Row row, int at) {
        (&to.out.at<Element>(row, 0))[at] = *staged;
      });
    }
  }

 private:
  static constexpr int kSums = kRows * kColumns / 32;

  template <class Visit>
  __device__ __forceinline__ void for_each_pair(float* sums, const Visit& visit) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int first = 0; first < kColumns; first += 8) {
#pragma unroll
      for (int down = 0; down < kRows; down += 8) {
        const int across = first + lane % 4 * 2;
        visit(sums + (down / 16 * kColumns + first) / 2 + down % 16 / 4,
              *reinterpret_cast<Two*>(staging + (down + lane / 4) * kPitch + across), across);
      }
    }
  }

  /// Calls `visit(staged, row, column)` for each run of `kBytes` that the output has.
  template <int kBytes, int kUnroll = 1, class Visit>
  __device__ __forceinline__ void for_each_run(int channels, const Visit& visit) const {
    constexpr int kRun = kBytes / sizeof(Element);
    constexpr int kRuns = kColumns / kRun;
#pragma unroll kUnroll
    for (int first = 0; first < kRows * kRuns; first += 32) {
      const unsigned run = first + threadIdx.x % 32;
      const int across = run % kRuns * kRun;
      const Row row = rows[run / kRuns];
      if (row == kNoRow || column + across >= channels) continue;
      visit(staging + run / kRuns * kPitch + across, row, column + across);
    }
  }

  template <int kPiece>
  __device__ __forceinline__ void copy_residual(const FusedOutput& to) const {
    for_each_run<kPiece>(to.channels, [&](Element* staged, Row row, int at) {
      ptx::copy_or_zero<kPiece>(ptx::shared_address(staged),
                                &to.epilogue.residual.at<Element>(row, 0) + at, true);
    });
    ptx::commit_copies();
    ptx::wait_copies<0>();
  }

  __device__ __forceinline__ void stage_residual(const FusedOutput& to) const {
    if (to.piece == 16) {
      copy_residual<16>(to);
    } else if (to.piece >= 4) {
      copy_residual<4>(to);
    } else {
      for_each_run<sizeof(Element)>(to.channels, [&](Element* staged, Row row, int at) {
        *staged = to.epilogue.residual.at<Element>(row, at);
      });
    }
    __syncwarp();
  }

  /// A batch is read before any of it is written, so that its loads wait together.
  template <class Piece>
  __device__ __forceinline__ void write_out(const FusedOutput& to) const {
    constexpr int kRun = sizeof(Piece) / sizeof(Element);
    constexpr int kRuns = kColumns / kRun;
    constexpr int kBatch = std::gcd(4, kRows * kRuns / 32);
#pragma unroll 1
    for (unsigned first = 0; first < kRows * kRuns; first += kBatch * 32) {
      const auto run = [&](int i) { return first + i * 32 + threadIdx.x % 32; };
      Row own[kBatch];
      Piece pieces[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        own[i] = rows[run(i) / kRuns];
        pieces[i] = *reinterpret_cast<const Piece*>(staging + run(i) / kRuns * kPitch +
                                                    run(i) % kRuns * kRun);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int at = column + run(i) % kRuns * kRun;
        Element* const place = &to.out.at<Element>(static_cast<unsigned>(own[i]), 0) + at;
        ptx::store_if(place, pieces[i], own[i] != kNoRow && at < to.channels);
      }
    }
  }
};

}  // namespace voxact::detail::gpu
