#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/fork.h"
#include "maps/window.h"

namespace voxact::detail {

/// Maps by key. It builds and frees none under its lock, since both call the caller's allocator.
/// Threads that miss together each build one, and all get the first.
template <class Map>
class MapCache {
 public:
  /// The entry is dropped, at a later miss, once `owner` is gone.
  template <class Build>
  Map get(CacheKey key, const std::weak_ptr<void>& owner, const Build& build) {
    {
      Entries dropped;
      const std::scoped_lock lock(mutex_);
      if (const auto found = entries_.find(key); found != entries_.end()) return found->second.map;
      for (auto next = entries_.begin(); next != entries_.end();) {
        const auto entry = next++;
        if (entry->second.owner.expired()) dropped.insert(entries_.extract(entry));
      }
    }
    const Entry built{build(), owner};
    const std::scoped_lock lock(mutex_);
    return entries_.try_emplace(std::move(key), built).first->second.map;
  }

  std::vector<Map> all() {
    std::vector<Map> maps;
    const std::scoped_lock lock(mutex_);
    maps.reserve(entries_.size());
    for (const auto& [key, entry] : entries_) maps.push_back(entry.map);
    return maps;
  }

 private:
  struct Entry {
    Map map;
    std::weak_ptr<void> owner;
  };
  using Entries = std::map<CacheKey, Entry>;

  Mutex mutex_;
  Entries entries_;
};

}  // namespace voxact::detail
