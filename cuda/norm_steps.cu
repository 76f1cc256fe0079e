#include "steps.cuh"
#include "steps/norm_step_list.h"

namespace voxact::detail::gpu {

bool launch_norm_step(const Step& step, std::int64_t items, int planes, const Backend& backend) {
  return launch_norm_rows(step, items, backend) ||
         launch_any<128, NormSteps>(step, items, planes, backend);
}

}  // namespace voxact::detail::gpu
