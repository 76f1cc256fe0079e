#include "cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/backend.h"
#include "core/fork.h"

namespace voxact::detail {
namespace {

/// Threads that sleep between calls. A caller works too, and takes whatever they have not, so calls
/// from several threads never wait for each other's work.
class Crew {
 public:
  /// The crew of this process. None is ever destroyed: a forked child has its parent's without the
  /// threads, and perhaps locked, so it leaves that one alone and starts its own.
  static Crew& current() {
    static constinit std::atomic<Crew*> latest = nullptr;
    Crew* known = latest;
    if (known != nullptr && known->fork_depth_ == fork_depth()) return *known;
    auto made = std::make_unique<Crew>();
    return latest.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
  }

  [[nodiscard]] int cores() const { return cores_; }

  void run(int workers, const std::function<void(int)>& work) {
    if (workers <= 0) return;
    Job job{work, workers};
    std::fegetenv(&job.arithmetic);
    std::unique_lock lock(mutex_);
    for (; threads_ < workers - 1; ++threads_) std::thread([this] { serve(); }).detach();
    waiting_.push_back(&job);
    for (int helper = 1; helper < workers; ++helper) posted_.notify_one();
    while (job.started < workers) work_on(job, lock);
    finished_.wait(lock, [&] { return job.finished == workers; });
  }

 private:
  struct Job {
    const std::function<void(int)>& work;
    int workers;
    int started = 0;
    int finished = 0;
    /// The caller's rounding and handling of subnormals, so that no bit depends on the thread.
    std::fenv_t arithmetic = {};
  };

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [&] { return !waiting_.empty(); });
      Job& job = *waiting_.front();
      std::fesetenv(&job.arithmetic);
      work_on(job, lock);
    }
  }

  void work_on(Job& job, std::unique_lock<std::mutex>& lock) {
    const int worker = job.started++;
    if (job.started == job.workers) std::erase(waiting_, &job);
    lock.unlock();
    job.work(worker);
    lock.lock();
    if (++job.finished == job.workers) finished_.notify_all();
  }

  int fork_depth_ = fork_depth();
  int cores_ = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::vector<Job*> waiting_;  ///< Those with a worker that has not started.
  int threads_ = 0;
};

class SharedPool final : public ThreadPool {
 public:
  [[nodiscard]] int size() const override { return Crew::current().cores(); }

  void run(int workers, const std::function<void(int)>& work) override {
    Crew::current().run(workers, work);
  }
};

constinit SharedPool shared_pool;

}  // namespace

std::shared_ptr<ThreadPool> default_thread_pool() { return unowned(shared_pool); }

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
