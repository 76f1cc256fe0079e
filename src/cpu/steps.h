// Runs steps on the CPU's threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/backend.h"
#include "cpu/threads.h"

namespace voxact::detail {

/// Each returns false for a step that is not in its list.
bool run_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads);
bool run_feature_step_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads);
bool run_norm_step_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads);
bool run_function_step_on_cpu(const Step& step, std::int64_t items, int planes,
                              ThreadPool& threads);
bool run_row_step_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads);
bool run_grid_step_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads);

void sum_columns_on_cpu(const ColumnTerm& term, Row rows, int packs, Backend& backend);

/// All planes of `run` items go to one worker, which keeps their atomics in its cache.
template <class List>
bool run_in_runs(const Step& step, std::int64_t items, int planes, std::int64_t run,
                 ThreadPool& threads) {
  std::function<void(std::int64_t, int)> loop;
  const bool listed = List::visit(step, [&](const auto& original) {
    loop = [&](std::int64_t task, int /*worker*/) {
      const auto body = original;
      const std::int64_t end = std::min(items, (task + 1) * run);
      for (int plane = 0; plane < planes; ++plane) {
        for (std::int64_t item = task * run; item < end; ++item) body(item, plane);
      }
    };
  });
  if (listed) run_tasks(ceil_div(items, run), threads, loop);
  return listed;
}

}  // namespace voxact::detail
