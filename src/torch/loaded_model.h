// A model that Python has loaded, and the sessions that its calls borrow.
#pragma once

#include <map>
#include <tuple>

#include "core/fork.h"
#include "registry.h"

namespace voxact::binding {

/// A model, and the sessions that no call is using.
struct LoadedModel {
  /// A session serves one stream, which also orders its next run after the copies of its results.
  using Key = std::tuple<DeviceType, int, void*, Allocator*, bool>;
  using Sessions = std::multimap<Key, Session>;

  Model model;
  detail::Mutex mutex = {};
  Sessions idle = {};
};

/// An idle session of a model, or a new one, for as long as this lives.
class Lease {
 public:
  Lease(std::int64_t id, const Context& context, bool allow_tf32)
      : loaded_(find<std::shared_ptr<LoadedModel>>(id)) {
    const LoadedModel::Key key{context.device.type, context.device.index, context.stream,
                               context.allocator.get(), allow_tf32};
    {
      const std::scoped_lock lock(loaded_->mutex);
      held_ = loaded_->idle.extract(key);
    }
    if (!held_.empty()) return;
    LoadedModel::Sessions made;
    held_ = made.extract(
        made.emplace(key, Session(loaded_->model, {.context = context, .allow_tf32 = allow_tf32})));
  }

  ~Lease() {
    const std::scoped_lock lock(loaded_->mutex);
    loaded_->idle.insert(std::move(held_));
  }

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  Session& operator*() const { return held_.mapped(); }
  Session* operator->() const { return &held_.mapped(); }

 private:
  std::shared_ptr<LoadedModel> loaded_;
  LoadedModel::Sessions::node_type held_;
};

}  // namespace voxact::binding
