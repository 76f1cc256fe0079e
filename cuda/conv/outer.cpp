#include "conv/outer.h"

#include "conv/depthwise.h"

namespace voxact::detail::gpu {

Partials sum_outer_products_fused(const OuterProblem& problem, const OuterPlan& plan,
                                  Backend& backend) {
  const Path path = plan.choice.path;
  if (path == Path::kDirect) return sum_depthwise_products(problem, backend);
  const DType dtype = problem.features.dtype;
  // On wgmma, float32 gradients pass through registers, 16 bytes at a time.
  const bool in_registers = path == Path::kWgmma && dtype == DType::kFloat32;
  const Operand features = streamable({problem.features, problem.input_rows, problem.in_channels},
                                      kSmallestPiece, Scratch::kFeatures, backend);
  const Operand gradients =
      streamable({problem.gradients, problem.output_rows, problem.out_channels},
                 in_registers ? kLargestPiece : kSmallestPiece, Scratch::kGradients, backend);
  const int height = round_up(problem.in_channels, plan.height);
  const int width = round_up(problem.out_channels, plan.width);
  const OwnedMatrix partials = scratch_matrix(Scratch::kPartials, DType::kFloat32,
                                              problem.chunks.slots() * height, width, backend);
  const OuterLaunch call{.args = {.pairs = problem.pairs,
                                  .chunks = problem.chunks,
                                  .features = features.streamed(),
                                  .gradients = gradients.streamed(),
                                  .partials = static_cast<float*>(partials.matrix.data),
                                  .in_tiles = height / plan.height,
                                  .out_tiles = width / plan.width},
                         .width = plan.width,
                         .dtype = dtype,
                         .allow_tf32 = problem.allow_tf32,
                         .backend = backend};
  if (path == Path::kMmaSync) {
    launch_outer_mma_sync(call);
  } else if constexpr (VOXACT_HAS_SM90A != 0) {
    launch_outer_wgmma(call);
  }
  return {partials, height};
}

}  // namespace voxact::detail::gpu
