// From a warp's sums to its rows of the output.
#pragma once

#include "conv/fused.h"

namespace voxact::detail::gpu {

template <class Element>
struct alignas(4 * sizeof(Element)) FourElements {
  Element values[4];
};

/// The rows and columns of a tile that one warp writes, with what it needs from shared memory.
struct WarpOutput {
  float* staging;  ///< The warp's first sum, in rows of kPitch floats.
  const Row* rows;
  const float* scales;
  const float* biases;
  int column;
};

/// Matrix units leave each thread two columns of many rows. The sums go through shared memory so
/// that a warp reads the residual and writes the output in whole runs of a row.
template <class Unit, int kPitch>
__device__ __forceinline__ void store_sums(const Unit& unit, const WarpOutput& to,
                                           const FusedArgs& args) {
  using Element = typename Unit::Element;
  using Four = FourElements<Element>;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row = 0; row < Unit::kWarpRows; row += 8) {
#pragma unroll
    for (int column = 0; column < Unit::kWarpColumns; column += 8) {
      const float* const pair =
          unit.sums + (row / 16 * Unit::kWarpColumns + column) / 2 + row % 16 / 4;
      float* const place = to.staging + (row + lane / 4) * kPitch + column + lane % 4 * 2;
      *reinterpret_cast<float2*>(place) = make_float2(pair[0], pair[1]);
    }
  }
  __syncwarp();

  const EpilogueTerms& terms = args.epilogue;
  const auto* const residual = static_cast<const Element*>(terms.residual.data);
  if (!args.vector_epilogue) {
    for (int item = lane; item < Unit::kWarpRows * Unit::kWarpColumns; item += 32) {
      const int column = item % Unit::kWarpColumns;
      const Row row = to.rows[item / Unit::kWarpColumns];
      if (row == kNoRow || to.column + column >= args.out_channels) continue;
      float value = fmaf(to.staging[item / Unit::kWarpColumns * kPitch + column], to.scales[column],
                         to.biases[column]);
      if (residual != nullptr)
        value += static_cast<float>(terms.residual.at<Element>(row, to.column + column));
      args.out.at<Element>(row, to.column + column) = Element(terms.activate(value));
    }
    return;
  }

  // A thread keeps its four columns and goes down the rows, with several loads in flight.
  constexpr int kRun = Unit::kWarpColumns % 128 == 0  ? 128
                       : Unit::kWarpColumns % 64 == 0 ? 64
                       : Unit::kWarpColumns % 32 == 0 ? 32
                                                      : 16;
  constexpr int kRowsAtOnce = 128 / kRun;
  constexpr int kBatch = 4;
  static_assert(Unit::kWarpRows % (kBatch * kRowsAtOnce) == 0);
#pragma unroll 1
  for (int column = lane % (kRun / 4) * 4; column < Unit::kWarpColumns; column += kRun) {
    if (to.column + column >= args.out_channels) break;
    const auto scale = *reinterpret_cast<const FourElements<float>*>(to.scales + column);
    const auto bias = *reinterpret_cast<const FourElements<float>*>(to.biases + column);
    Element* const out = static_cast<Element*>(args.out.data) + to.column + column;
#pragma unroll 1
    for (int first = lane / (kRun / 4); first < Unit::kWarpRows; first += kBatch * kRowsAtOnce) {
      Row rows[kBatch];
      Four added[kBatch] = {};
      FourElements<float> sums[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int place = first + i * kRowsAtOnce;
        rows[i] = to.rows[place];
        sums[i] =
            *reinterpret_cast<const FourElements<float>*>(to.staging + place * kPitch + column);
        if (residual == nullptr || rows[i] == kNoRow) continue;
        added[i] = *reinterpret_cast<const Four*>(residual + rows[i] * terms.residual.row_stride +
                                                  to.column + column);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        Four result;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          float value = fmaf(sums[i].values[j], scale.values[j], bias.values[j]);
          if (residual != nullptr) value += static_cast<float>(added[i].values[j]);
          result.values[j] = Element(terms.activate(value));
        }
        if (rows[i] != kNoRow)
          *reinterpret_cast<Four*>(out + rows[i] * args.out.row_stride) = result;
      }
    }
  }
}

}  // namespace voxact::detail::gpu
