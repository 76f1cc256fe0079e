// The host side of the fused GPU weight gradients.
#pragma once

#include "conv/operand.h"
#include "core/backend.h"
#include "ops/conv_plan.h"
#include "ops/outer_problem.h"

namespace voxact::detail::gpu {

/// There is a block for each chunk and tile.
struct OuterArgs {
  const Pair* pairs;
  PairChunks chunks;
  StreamedRows features;
  StreamedRows gradients;
  float* partials;  ///< [slot][in channel][out channel], in whole tiles.
  int in_tiles;
  int out_tiles;
};

struct OuterLaunch {
  OuterArgs args;
  int width;  ///< Of the tile.
  DType dtype;
  bool allow_tf32;
  const Backend& backend;
};

void launch_outer_mma_sync(const OuterLaunch& call);
void launch_outer_wgmma(const OuterLaunch& call);

Partials sum_outer_products_fused(const OuterProblem& problem, const OuterPlan& plan,
                                  Backend& backend);

}  // namespace voxact::detail::gpu
