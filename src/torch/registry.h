// The stable ABI has no custom classes, so Python names the engine's objects by ids.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "voxact/voxact.h"

namespace voxact::binding {

struct LoadedModel;

using Object =
    std::variant<Voxels, CoordinateMap, VerifiedMap, IndexMap, std::shared_ptr<LoadedModel>>;

/// Holds `object` until the `release` operator is called with the id, which is never reused.
std::int64_t hold(Object object);

/// Holds `map`, and returns its id, its identity and its stride on each axis.
std::vector<std::int64_t> describe(const CoordinateMap& map);

Object find_object(std::int64_t id);

/// A copy, so it survives a release by another thread.
template <class T>
T find(std::int64_t id) {
  Object object = find_object(id);
  if (T* const found = std::get_if<T>(&object)) return std::move(*found);
  throw InvalidArgument("id " + std::to_string(id) + " names another kind of object");
}

}  // namespace voxact::binding
