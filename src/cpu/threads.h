#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "voxact/context.h"

namespace voxact::detail {

/// Starts its threads when they are first needed, and again in a forked child.
VOXACT_API std::shared_ptr<ThreadPool> default_thread_pool();

/// How many workers `run_tasks` uses for `tasks`.
int workers_for(std::int64_t tasks, const ThreadPool& pool);

/// Calls `work(task, worker)` for each task, handing them out in order as workers come free.
/// `work` does not throw.
void run_tasks(std::int64_t tasks, ThreadPool& pool,
               const std::function<void(std::int64_t, int)>& work);

}  // namespace voxact::detail
