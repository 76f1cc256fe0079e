#include "steps.cuh"
#include "steps/row_step_list.h"

namespace voxact::detail::gpu {

bool launch_row_step(const Step& step, std::int64_t items, int planes, const Backend& backend) {
  return launch_any<128, RowSteps>(step, items, planes, backend);
}

}  // namespace voxact::detail::gpu
