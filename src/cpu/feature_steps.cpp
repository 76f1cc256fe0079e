#include "cpu/steps.h"
#include "ops/column_term.h"
#include "ops/tree.h"
#include "steps/feature_step_list.h"

namespace voxact::detail {

bool run_feature_step_on_cpu(const Step& step, std::int64_t items, int planes,
                             ThreadPool& threads) {
  // An item here is a loop of its own, so runs are short.
  return run_in_runs<FeatureSteps>(step, items, planes, 1024, threads);
}

void sum_columns_on_cpu(const ColumnTerm& term, Row rows, int packs, Backend& backend) {
  std::visit(
      [&](const auto& own) { reduce_segments(own, Segments::uniform(1, rows), packs, backend); },
      static_cast<const AnyColumnTerm&>(term));
}

}  // namespace voxact::detail
