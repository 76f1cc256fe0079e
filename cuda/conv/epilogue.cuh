// From a warp's sums to its rows of the output.
//
// Matrix units leave each thread two columns of many rows. The residual and the result go through
// shared memory, so that a warp reads and writes global memory in whole runs of a row.
#pragma once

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

/// The rows and columns of a tile that one warp writes.
template <class Unit>
struct WarpOutput {
  using Element = typename Unit::Element;
  using Two = TwoElements<Element>;
  static constexpr int kPitch = Unit::Stage::kColumns + Tile::kStagingPadding;

  Element* staging;  ///< The warp's first element, in rows of kPitch.
  const Row* rows;
  const Affine<float>* affines;
  int column;

  /// Each part is a pass over the registers, so that no element pays for a part that is absent.
  __device__ __forceinline__ void store(Unit& unit, const FusedArgs& args) const {
    const EpilogueTerms& terms = args.epilogue;
    for_each_pair(unit, [&](float* sums, Two& /*staged*/, int across) {
      const float4 both = *reinterpret_cast<const float4*>(affines + across);
      sums[0] = fmaf(sums[0], both.x, both.y);
      sums[1] = fmaf(sums[1], both.z, both.w);
    });
    if (terms.residual.data != nullptr) {
      stage_residual(args);
      for_each_pair(unit, [](float* sums, Two& staged, int /*across*/) {
        const Two residual = staged;
        sums[0] += static_cast<float>(residual.low);
        sums[1] += static_cast<float>(residual.high);
      });
    }
    const auto slope = static_cast<float>(terms.negative_slope);
    if (terms.activation == Activation::kRelu) {
#pragma unroll
      for (float& sum : unit.sums) sum = activated(sum, Activation::kRelu, slope);
    } else if (terms.activation == Activation::kLeakyRelu) {
#pragma unroll
      for (float& sum : unit.sums) sum = activated(sum, Activation::kLeakyRelu, slope);
    }
    for_each_pair(unit, [](float* sums, Two& staged, int /*across*/) {
      staged = Two::rounded(sums[0], sums[1]);
    });
    __syncwarp();
    write_out(args);
  }

 private:
  static constexpr int kChunk = 16 / sizeof(Element);

  template <class Visit>
  __device__ __forceinline__ void for_each_pair(Unit& unit, const Visit& visit) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int first = 0; first < Unit::kWarpColumns; first += 8) {
#pragma unroll
      for (int down = 0; down < Unit::kWarpRows; down += 8) {
        const int across = first + lane % 4 * 2;
        visit(unit.sums + (down / 16 * Unit::kWarpColumns + first) / 2 + down % 16 / 4,
              *reinterpret_cast<Two*>(staging + (down + lane / 4) * kPitch + across), across);
      }
    }
  }

  /// Calls `visit(staged, row, column)` for each run of `kRun` elements that the output has.
  template <int kRun, int kUnroll = 1, class Visit>
  __device__ __forceinline__ void for_each_run(int channels, const Visit& visit) const {
    constexpr int kRuns = Unit::kWarpColumns / kRun;
#pragma unroll kUnroll
    for (int first = 0; first < Unit::kWarpRows * kRuns; first += 32) {
      const unsigned run = first + threadIdx.x % 32;
      const int across = run % kRuns * kRun;
      const Row row = rows[run / kRuns];
      if (row == kNoRow || column + across >= channels) continue;
      visit(staging + run / kRuns * kPitch + across, row, column + across);
    }
  }

  __device__ __forceinline__ void stage_residual(const FusedArgs& args) const {
    const ConstMatrix& residual = args.epilogue.residual;
    if (args.vector_epilogue) {
      for_each_run<kChunk>(args.out_channels, [&](Element* staged, Row row, int at) {
        ptx::copy16_or_zero(ptx::shared_address(staged), &residual.at<Element>(row, 0) + at, true);
      });
      ptx::commit_copies();
      ptx::wait_copies<0>();
    } else {
      for_each_run<1>(args.out_channels, [&](Element* staged, Row row, int at) {
        *staged = residual.at<Element>(row, at);
      });
    }
    __syncwarp();
  }

  __device__ __forceinline__ void write_out(const FusedArgs& args) const {
    if (args.vector_epilogue) {
      for_each_run<kChunk, 4>(args.out_channels, [&](const Element* staged, Row row, int at) {
        *reinterpret_cast<uint4*>(&args.out.at<Element>(row, 0) + at) =
            *reinterpret_cast<const uint4*>(staged);
      });
    } else {
      for_each_run<1, 4>(args.out_channels, [&](const Element* staged, Row row, int at) {
        (&args.out.at<Element>(row, 0))[at] = *staged;
      });
    }
  }
};

}  // namespace voxact::detail::gpu
