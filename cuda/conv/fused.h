// The host side of the fused GPU convolutions.
#pragma once

#include <cstdint>

#include "conv/group_moments.h"
#include "conv/operand.h"
#include "core/backend.h"
#include "ops/conv_plan.h"
#include "ops/conv_problem.h"

namespace voxact::detail::gpu {

/// Which axis of the weights is adjacent in memory.
enum class WeightLayout : std::uint8_t { kInOut, kOutIn };

/// Where a fused kernel's sums go.
struct FusedOutput {
  Matrix out;
  int channels;
  EpilogueTerms epilogue;
  int piece;  ///< The bytes that out and the residual can be moved in; see Operand::piece.
  GroupMoments moments;
};

struct FusedArgs {
  VerifiedLayout map;
  StreamedRows features;
  StreamedRows weights;  ///< Of offset 0, in pieces of 16 bytes.
  std::int64_t weight_offset_pitch;
  int weight_rows;
  FusedOutput output;
};

struct FusedLaunch {
  FusedArgs args;
  Tile tile;
  WeightLayout layout;
  bool allow_tf32;
  const Backend& backend;
};

/// Defined for Float16 and BFloat16, and the last two for float too.
template <class Element>
void launch_wgmma(const FusedLaunch& launch);
template <class Element>
void launch_mma_sync(const FusedLaunch& launch);
template <class Element>
void launch_persistent(const FusedLaunch& launch);

/// [offset][in][out] float32 weights as wgmma reads them: for each offset a plane [out][in] of TF32
/// values and, if `exact`, a plane of what they leave over.
Operand split_weights(const Operand& weights, bool exact, Backend& backend);

void convolve_fused(const ConvProblem& problem, const ConvPlan& plan, Backend& backend);

}  // namespace voxact::detail::gpu
