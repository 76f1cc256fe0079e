#include "core/feature_step.h"
#include "cpu/steps.h"

namespace voxact::detail {

void run_on_cpu(const FeatureStep& step, std::int64_t items, ThreadPool& threads) {
  // An item here is a loop of its own, so runs are short.
  run_in_runs<AnyFeatureStep>(step, items, 1, 1024, threads);
}

}  // namespace voxact::detail
