#include "core/feature_step.h"
#include "steps.cuh"

namespace voxact::detail::gpu {

void launch_step(const FeatureStep& step, std::int64_t items, const Backend& backend) {
  // These hold many registers, and the upper levels of a tree have few items: both favour small
  // blocks.
  launch_any<128, AnyFeatureStep>(step, items, 1, backend);
}

}  // namespace voxact::detail::gpu
