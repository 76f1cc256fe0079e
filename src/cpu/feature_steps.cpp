#include "core/feature_step.h"
#include "cpu/steps.h"
#include "ops/tree.h"

namespace voxact::detail {

void run_on_cpu(const FeatureStep& step, std::int64_t items, ThreadPool& threads) {
  // An item here is a loop of its own, so runs are short.
  run_in_runs<AnyFeatureStep>(step, items, 1, 1024, threads);
}

void sum_columns_on_cpu(const ColumnTerm& term, Row rows, int packs, Backend& backend) {
  std::visit(
      [&](const auto& own) { reduce_segments(own, Segments::uniform(1, rows), packs, backend); },
      static_cast<const AnyColumnTerm&>(term));
}

}  // namespace voxact::detail
