#include "cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace voxact::detail {
namespace {

class SpawningPool final : public ThreadPool {
 public:
  [[nodiscard]] int size() const override { return size_; }

  void run(int workers, const std::function<void(int)>& work) override {
    std::vector<std::jthread> threads;
    for (int worker = 1; worker < workers; ++worker) threads.emplace_back(work, worker);
    work(0);
  }

 private:
  int size_ = static_cast<int>(std::thread::hardware_concurrency());
};

}  // namespace

std::shared_ptr<ThreadPool> default_thread_pool() {
  static const auto pool = std::make_shared<SpawningPool>();
  return pool;
}

int workers_for(std::int64_t tasks, const ThreadPool& pool) {
  return static_cast<int>(std::max<std::int64_t>(1, std::min<std::int64_t>(tasks, pool.size())));
}

void run_tasks(std::int64_t tasks, ThreadPool& pool,
               const std::function<void(std::int64_t, int)>& work) {
  std::atomic<std::int64_t> next = 0;
  const auto drain = [&](int worker) {
    for (std::int64_t task = next++; task < tasks; task = next++) work(task, worker);
  };
  const int workers = workers_for(tasks, pool);
  workers == 1 ? drain(0) : pool.run(workers, drain);
}

}  // namespace voxact::detail
