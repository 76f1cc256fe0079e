#include "ops/direct.h"

#include "ops/conv_plan.h"
#include "ops/direct_steps.h"

namespace voxact::detail {

bool suits_depthwise_kernel(const ConstMatrix& rows, int channels, const Backend& backend) {
  constexpr int kQuad = DepthwiseTile::kQuad;
  const std::uintptr_t quad_bytes = kQuad * size_of(rows.dtype);
  return backend.traits().is_gpu && rows.dtype != DType::kFloat64 && rows.column_stride == 1 &&
         channels % kQuad == 0 && rows.row_stride % kQuad == 0 &&
         std::abs(rows.row_stride) * size_of(rows.dtype) <= INT32_MAX &&
         reinterpret_cast<std::uintptr_t>(rows.data) % quad_bytes == 0;
}

void convolve_directly(const ConvProblem& problem, const ConvPlan& plan, Backend& backend) {
  const bool depthwise = problem.in_channels == 1 && problem.out_channels == 1;
  if (depthwise && suits_depthwise_kernel(problem.features, problem.groups, backend) &&
      suits_depthwise_kernel(problem.out.read_only(), problem.groups, backend)) {
    return backend.convolve(problem, plan);
  }
  const std::int64_t positions = problem.map.positions;
  with_element(problem.features.dtype, [&]<class E> {
    if (!depthwise) {
      return backend.run(ConvolveGroups<E>{problem},
                         positions * problem.groups * problem.out_channels);
    }
    const Weights& weights = problem.weights;
    const ConstMatrix by_offset{weights.first.data, weights.first.dtype, weights.offset_stride,
                                weights.group_stride};
    const Packed out(problem.out, problem.groups);
    backend.run(ConvolveDepthwise<E>{.map = problem.map,
                                     .features = {problem.features, problem.groups},
                                     .weights = {by_offset, problem.groups},
                                     .epilogue = problem.epilogue,
                                     .out = out,
                                     .packs = out.packs()},
                positions * out.packs());
  });
}

}  // namespace voxact::detail
