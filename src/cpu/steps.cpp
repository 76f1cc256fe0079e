#include "cpu/steps.h"

#include "steps/step_list.h"

namespace voxact::detail {

bool run_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads) {
  return run_in_runs<Steps>(step, items, planes, std::max(512, 16384 / planes), threads);
}

}  // namespace voxact::detail
