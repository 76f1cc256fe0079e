#include "registry.h"

#include <mutex>
#include <unordered_map>

#include "core/fork.h"
#include "lasting.h"
#include "operator.h"
#include "tensors.h"

namespace voxact::binding {
namespace {

struct Registry {
  detail::Mutex mutex;
  std::unordered_map<std::int64_t, Object> objects;
};

/// Never destroyed: what is left at exit holds memory from allocators that may be gone by then.
Lasting<Registry> lasting;
Registry& registry = lasting.value;

void release(std::int64_t id) noexcept {
  std::unique_lock lock(registry.mutex);
  const auto node = registry.objects.extract(id);
  // Freeing may wait for the device, so it happens outside the lock.
  lock.unlock();
}

/// Python calls `release` directly. The dispatcher could run Python code, in which a finaliser
/// would swallow an interrupt.
std::int64_t release_address() { return reinterpret_cast<std::intptr_t>(&release); }

std::int64_t live_objects() {
  const std::scoped_lock lock(registry.mutex);
  return std::ssize(registry.objects);
}

Tensor build_text() { return text_tensor(build_info()); }

}  // namespace

void hold(std::int64_t id, Object object) {
  const std::scoped_lock lock(registry.mutex);
  if (registry.objects.contains(id))
    throw InvalidArgument("id " + std::to_string(id) + " is taken");
  registry.objects.insert({id, std::move(object)});
}

Ints describe(std::int64_t id, const CoordinateMap& map, std::int64_t rows) {
  hold(id, map);
  Ints description{map.identity(), rows};
  description.insert(description.end(), map.stride().begin(), map.stride().end());
  return description;
}

Object find_object(std::int64_t id) {
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.objects.find(id);
  if (found == registry.objects.end()) {
    throw InvalidArgument("id " + std::to_string(id) + " names no live object");
  }
  return found->second;
}

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def("release_address() -> int");
  library.def("live_objects() -> int");
  library.def("build_info() -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("release_address", kOperator<release_address>);
  library.impl("live_objects", kOperator<live_objects>);
  library.impl("build_info", kOperator<build_text>);
}

}  // namespace voxact::binding
