#include "cpu/steps.h"
#include "ops/column_term.h"
#include "ops/tree.h"
#include "steps/norm_step_list.h"

namespace voxact::detail {

bool run_norm_step_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads) {
  return run_in_runs<NormSteps>(step, items, planes, 1024, threads);
}

void sum_columns_on_cpu(const ColumnTerm& term, Row rows, int packs, Backend& backend) {
  const Segments live = Segments::uniform(1, term.count != nullptr ? *term.count : rows);
  std::visit([&](const auto& own) { reduce_segments(own, live, packs, backend); },
             static_cast<const AnyColumnTerm&>(term));
}

}  // namespace voxact::detail
