#include "cpu/steps.h"
#include "steps/feature_step_list.h"

namespace voxact::detail {

bool run_feature_step_on_cpu(const Step& step, std::int64_t items, int planes,
                             ThreadPool& threads) {
  // An item here is a loop of its own, so runs are short.
  return run_in_runs<FeatureSteps>(step, items, planes, 1024, threads);
}

}  // namespace voxact::detail
