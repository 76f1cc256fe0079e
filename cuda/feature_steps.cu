#include "steps.cuh"
#include "steps/feature_step_list.h"

namespace voxact::detail::gpu {

bool launch_feature_step(const Step& step, std::int64_t items, int planes, const Backend& backend) {
  // These hold many registers, and the upper levels of a tree have few items: both favour small
  // blocks.
  return launch_any<128, FeatureSteps>(step, items, planes, backend);
}

}  // namespace voxact::detail::gpu
