#include "cpu/steps.h"
#include "steps/row_step_list.h"

namespace voxact::detail {

bool run_row_step_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads) {
  return run_in_runs<RowSteps>(step, items, planes, 1024, threads);
}

}  // namespace voxact::detail
