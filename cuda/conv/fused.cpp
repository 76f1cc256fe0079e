#include "conv/fused.h"

#include <utility>

#include "conv/operand.h"

namespace voxact::detail::gpu {
namespace {

bool takes_vectors(const ConstMatrix& matrix, int columns) {
  return matrix.data == nullptr || Operand{matrix, 0, columns}.is_in_chunks();
}

}  // namespace

void convolve_fused(const ConvProblem& problem, const ConvPlan& plan, Backend& backend) {
  const Operand features =
      streamable({problem.features, problem.input_rows, problem.in_channels}, backend);
  Operand weights{problem.weights.first, problem.in_channels, problem.out_channels,
                  problem.map.volume, problem.weights.offset_stride};
  const bool out_in = weights.matrix.row_stride == 1 && weights.matrix.column_stride != 1;
  if (out_in) {
    std::swap(weights.matrix.row_stride, weights.matrix.column_stride);
    weights.rows = std::exchange(weights.columns, problem.in_channels);
  }
  weights = streamable(weights, backend);

  const FusedLaunch launch{
      .args = {.map = problem.map,
               .features = static_cast<const char*>(features.matrix.data),
               .feature_pitch = features.pitch(),
               .feature_bytes = static_cast<int>(features.bytes(features.columns)),
               .weights = static_cast<const char*>(weights.matrix.data),
               .weight_offset_pitch = weights.bytes(weights.plane_stride),
               .weight_pitch = weights.pitch(),
               .weight_bytes = static_cast<int>(weights.bytes(weights.columns)),
               .weight_rows = static_cast<int>(weights.rows),
               .out = problem.out,
               .out_channels = problem.out_channels,
               .epilogue = problem.epilogue,
               .vector_epilogue = takes_vectors(problem.out.read_only(), problem.out_channels) &&
                                  takes_vectors(problem.epilogue.residual, problem.out_channels)},
      .tile = plan.tile,
      .layout = out_in ? WeightLayout::kOutIn : WeightLayout::kInOut,
      .allow_tf32 = problem.allow_tf32,
      .backend = backend};

  const bool half = problem.features.dtype == DType::kFloat16;
  if (problem.features.dtype == DType::kFloat32) {
    launch_mma_sync<float>(launch);
  } else if (plan.choice.path == Path::kMmaSync) {
    half ? launch_mma_sync<Float16>(launch) : launch_mma_sync<BFloat16>(launch);
  } else if constexpr (VOXACT_HAS_SM90A != 0) {
    half ? launch_wgmma<Float16>(launch) : launch_wgmma<BFloat16>(launch);
  }
}

}  // namespace voxact::detail::gpu
