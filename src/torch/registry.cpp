#include "registry.h"

#include <mutex>
#include <unordered_map>

#include "operator.h"
#include "tensors.h"

namespace voxact::binding {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<std::int64_t, Object> objects;
  std::int64_t last_id = 0;
};

/// Never destroyed: what is left at exit holds memory from allocators that may be gone by then.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void release(std::int64_t id) {
  std::unique_lock lock(registry().mutex);
  const auto node = registry().objects.extract(id);
  // Freeing may wait for the device, so it happens outside the lock.
  lock.unlock();
}

std::int64_t live_objects() {
  const std::scoped_lock lock(registry().mutex);
  return std::ssize(registry().objects);
}

Tensor build_text() { return text_tensor(build_info()); }

}  // namespace

std::int64_t hold(Object object) {
  const std::scoped_lock lock(registry().mutex);
  registry().objects.emplace(++registry().last_id, std::move(object));
  return registry().last_id;
}

Ints describe(const CoordinateMap& map) {
  Ints description{hold(map), map.identity()};
  description.insert(description.end(), map.stride().begin(), map.stride().end());
  return description;
}

Object find_object(std::int64_t id) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().objects.find(id);
  if (found == registry().objects.end()) {
    throw InvalidArgument("id " + std::to_string(id) + " names no live object");
  }
  return found->second;
}

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def("release(int id) -> ()");
  library.def("live_objects() -> int");
  library.def("build_info() -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("release", kOperator<release>);
  library.impl("live_objects", kOperator<live_objects>);
  library.impl("build_info", kOperator<build_text>);
}

}  // namespace voxact::binding
