// Runs steps on the CPU's threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <variant>

#include "core/backend.h"
#include "cpu/threads.h"

namespace voxact::detail {

void run_on_cpu(const Step& step, std::int64_t items, int planes, ThreadPool& threads);
void run_on_cpu(const FeatureStep& step, std::int64_t items, ThreadPool& threads);
void sum_columns_on_cpu(const ColumnTerm& term, Row rows, int packs, Backend& backend);

/// All planes of `run` items go to one worker, which keeps their atomics in its cache.
template <class Variant>
void run_in_runs(const Variant& step, std::int64_t items, int planes, std::int64_t run,
                 ThreadPool& threads) {
  run_tasks(ceil_div(items, run), threads, [&](std::int64_t task, int /*worker*/) {
    const auto loop = [&](const auto& original) {
      const auto body = original;
      const std::int64_t end = std::min(items, (task + 1) * run);
      for (int plane = 0; plane < planes; ++plane) {
        for (std::int64_t item = task * run; item < end; ++item) body(item, plane);
      }
    };
    std::visit(loop, step);
  });
}

}  // namespace voxact::detail
