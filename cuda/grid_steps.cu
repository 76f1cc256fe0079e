#include "steps.cuh"
#include "steps/grid_step_list.h"

namespace voxact::detail::gpu {

bool launch_grid_step(const Step& step, std::int64_t items, int planes, const Backend& backend) {
  return launch_any<128, GridSteps>(step, items, planes, backend);
}

}  // namespace voxact::detail::gpu
