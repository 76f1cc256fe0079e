#include "cpu/steps.h"

#include "core/step.h"

namespace voxact::detail {

void run_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads) {
  run_in_runs<AnyStep>(step, items, planes, std::max(512, 16384 / planes), threads);
}

}  // namespace voxact::detail
