#include "core/fork.h"

#include <pthread.h>

#include <atomic>

namespace voxact::detail {
namespace {

/// It prefers the fork, which busy threads could otherwise keep waiting for ever.
struct Gate {
  pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
};

constinit Gate first_gate;
/// Each thread that holds a Mutex shares this, and a fork takes it alone.
constinit Gate* gate = &first_gate;
thread_local int mutexes_held = 0;
std::atomic<int> depth = 0;

void start_child() {
  // The parent's stays locked, since unlocking would hand it to threads that the child lacks.
  gate = new Gate;
  ++depth;
}

[[maybe_unused]] const int kRegistered =
    pthread_atfork([] { pthread_rwlock_wrlock(&gate->lock); },
                   [] { pthread_rwlock_unlock(&gate->lock); }, start_child);

}  // namespace

void Mutex::lock() {
  if (mutexes_held++ == 0) pthread_rwlock_rdlock(&gate->lock);
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  if (--mutexes_held == 0) pthread_rwlock_unlock(&gate->lock);
}

int fork_depth() { return depth; }

}  // namespace voxact::detail
