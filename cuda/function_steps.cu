#include "steps.cuh"
#include "steps/function_step_list.h"

namespace voxact::detail::gpu {

bool launch_function_step(const Step& step, std::int64_t items, int planes,
                          const Backend& backend) {
  return launch_any<128, FunctionSteps>(step, items, planes, backend);
}

}  // namespace voxact::detail::gpu
