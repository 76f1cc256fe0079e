// The host side of the fused GPU convolutions.
#pragma once

#include <cstdint>

#include "core/backend.h"
#include "ops/conv_plan.h"
#include "ops/conv_problem.h"

namespace voxact::detail::gpu {

/// Which axis of the weights is adjacent in memory.
enum class WeightLayout : std::uint8_t { kInOut, kOutIn };

/// A fused kernel's arguments. Rows of features and weights are whole, aligned 16-byte chunks.
/// Pitches and lengths are in bytes.
struct FusedArgs {
  VerifiedLayout map;
  const char* features;
  std::uint32_t feature_pitch;
  int feature_bytes;
  const char* weights;
  std::int64_t weight_offset_pitch;
  std::uint32_t weight_pitch;
  int weight_bytes;
  int weight_rows;
  Matrix out;
  int out_channels;
  EpilogueTerms epilogue;
  /// Whether out and the residual can be moved in 16-byte chunks.
  bool vector_epilogue;
};

struct FusedLaunch {
  FusedArgs args;
  Tile tile;
  WeightLayout layout;
  bool allow_tf32;
  const Backend& backend;
};

/// Defined for Float16 and BFloat16, and mma.sync for float too.
template <class Element>
void launch_wgmma(const FusedLaunch& launch);
template <class Element>
void launch_mma_sync(const FusedLaunch& launch);

void convolve_fused(const ConvProblem& problem, const ConvPlan& plan, Backend& backend);
Partials sum_outer_products_fused(const OuterProblem& problem, const OuterPlan& plan,
                                  Backend& backend);

}  // namespace voxact::detail::gpu
