#include "core/fork.h"

#include <pthread.h>

#include <atomic>

namespace voxact::detail {
namespace {

/// Each thread that holds a Mutex shares this, and a fork takes it alone. It prefers the fork,
/// which busy threads could otherwise keep waiting for ever.
pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
thread_local int mutexes_held = 0;
std::atomic<int> depth = 0;

void start_child() {
  // Unlocking would wake threads that the child does not have.
  gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  ++depth;
}

[[maybe_unused]] const int kRegistered = pthread_atfork(
    [] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); }, start_child);

}  // namespace

void Mutex::lock() {
  if (mutexes_held++ == 0) pthread_rwlock_rdlock(&gate);
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  if (--mutexes_held == 0) pthread_rwlock_unlock(&gate);
}

int fork_depth() { return depth; }

}  // namespace voxact::detail
