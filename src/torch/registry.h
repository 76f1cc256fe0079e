// The stable ABI has no custom classes, so Python names the engine's objects by ids. It chooses an
// id, and arranges for its release, before it calls the operator that makes the object. So an
// interrupt at any moment leaks nothing. Such an argument's name begins with `new_`.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "voxact/voxact.h"

namespace voxact::detail {
class LiveGraph;
}  // namespace voxact::detail

namespace voxact::binding {

struct Labelling;
struct LoadedModel;

using Object = std::variant<Voxels, CoordinateMap, VerifiedMap, IndexMap,
                            std::shared_ptr<LoadedModel>, std::shared_ptr<Labelling>,
                            std::shared_ptr<detail::LiveGraph>, std::shared_ptr<detail::Executor>>;

/// Holds `object` under an unused id until that is released.
void hold(std::int64_t id, Object object);

/// Holds `map`, and returns its identity, `rows` (-1 if not known) and its stride on each axis.
std::vector<std::int64_t> describe(std::int64_t id, const CoordinateMap& map,
                                   std::int64_t rows = -1);

Object find_object(std::int64_t id);

/// A copy, so it survives a release by another thread.
template <class T>
T find(std::int64_t id) {
  Object object = find_object(id);
  if (T* const found = std::get_if<T>(&object)) return std::move(*found);
  throw InvalidArgument("id " + std::to_string(id) + " names another kind of object");
}

}  // namespace voxact::binding
