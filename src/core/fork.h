// What keeps the engine usable in a forked child, which has only the thread that forked.
#pragma once

#include <mutex>

#include "voxact/export.h"

namespace voxact::detail {

/// Use this in place of std::mutex. A fork waits until no thread holds one, so a child finds each
/// unlocked and what it guards whole. Call no allocator or thread pool while holding one: they are
/// the caller's code, and may need a lock that the forking thread has, such as Python's.
class VOXACT_API Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// How many forks lie between this process and the one that loaded the engine.
VOXACT_API int fork_depth();

}  // namespace voxact::detail
