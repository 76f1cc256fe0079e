#include "core/fork.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <latch>
#include <set>
#include <thread>

#include "cpu/threads.h"

namespace voxact::test {
namespace {

using namespace detail;

/// Whether `work` returns true in a forked child. One that hangs is stopped.
bool holds_in_a_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(work() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// Runs three workers on the default pool, each of which waits until all have started.
void run_three_at_once(const std::function<void(int)>& work) {
  std::latch started(3);
  default_thread_pool()->run(3, [&](int worker) {
    started.arrive_and_wait();
    work(worker);
  });
}

std::set<pid_t> threads_of_a_run() {
  std::array<pid_t, 3> threads = {};
  run_three_at_once([&](int worker) { threads.at(worker) = gettid(); });
  return {threads.begin(), threads.end()};
}

TEST(Fork, WaitsForAChangeThatAnotherThreadIsMaking) {
  Mutex outer;
  Mutex inner;
  int halves = 0;
  std::latch begun(1);
  std::latch forked(1);
  const auto change = [&] {
    const std::scoped_lock lock(outer);
    ++halves;
    begun.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    const std::scoped_lock nested(inner);
    ++halves;
  };
  const std::jthread other([&] {
    change();
    // ThreadSanitizer fails a child that inherits a thread which has ended and is not joined.
    forked.wait();
  });
  begun.wait();
  EXPECT_TRUE(holds_in_a_child([&] {
    const std::scoped_lock lock(outer);
    const std::scoped_lock nested(inner);
    return halves == 2 && fork_depth() == 1;
  }));
  forked.count_down();
  const std::scoped_lock lock(outer);
  EXPECT_EQ(fork_depth(), 0);
}

TEST(Fork, LeavesAChildAPoolWhileTheParentsIsBusy) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer lets no such child start threads";
#endif
  std::latch busy(3);
  std::latch forked(1);
  const std::jthread other([&] {
    run_three_at_once([&](int /*worker*/) {
      busy.count_down();
      forked.wait();
    });
  });
  busy.wait();
  EXPECT_TRUE(holds_in_a_child([] { return threads_of_a_run().size() == 3; }));
  forked.count_down();
}

TEST(DefaultPool, KeepsItsThreadsBetweenCalls) {
  const int most = std::max(3, default_thread_pool()->size());
  std::set<pid_t> all;
  for (int call = 0; call < 2 * most; ++call) {
    for (const pid_t thread : threads_of_a_run()) all.insert(thread);
  }
  EXPECT_LE(all.size(), most);
}

TEST(DefaultPool, CallsEachWorkerOnceForEachOfSeveralCallers) {
  const auto call_often = [] {
    for (int call = 0; call < 200; ++call) {
      std::array<int, 3> calls = {};
      default_thread_pool()->run(3, [&](int worker) { ++calls.at(worker); });
      ASSERT_EQ(calls, (std::array{1, 1, 1}));
    }
  };
  const std::array callers{std::jthread(call_often), std::jthread(call_often),
                           std::jthread(call_often)};
}

TEST(DefaultPool, RoundsAsItsCallerDoes) {
  for (const int rounding : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(rounding);
    run_three_at_once([&](int /*worker*/) { EXPECT_EQ(std::fegetround(), rounding); });
  }
}

}  // namespace
}  // namespace voxact::test
