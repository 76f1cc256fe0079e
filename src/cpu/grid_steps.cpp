#include "cpu/steps.h"
#include "steps/grid_step_list.h"

namespace voxact::detail {

bool run_grid_step_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads) {
  return run_in_runs<GridSteps>(step, items, planes, 1024, threads);
}

}  // namespace voxact::detail
