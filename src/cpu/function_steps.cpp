#include "cpu/steps.h"
#include "steps/function_step_list.h"

namespace voxact::detail {

bool run_function_step_on_cpu(const Step& step, std::int64_t items, int planes,
                              ThreadPool& threads) {
  return run_in_runs<FunctionSteps>(step, items, planes, 1024, threads);
}

}  // namespace voxact::detail
