#include "ops/direct.h"

#include "ops/direct_steps.h"

namespace voxact::detail {

void convolve_directly(const ConvProblem& problem, Backend& backend) {
  const std::int64_t positions = problem.map.positions;
  with_element(problem.features.dtype, [&]<class E> {
    if (problem.in_channels > 1 || problem.out_channels > 1) {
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
