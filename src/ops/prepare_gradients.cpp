#include <tuple>

#include "maps/checked_links.h"
#include "maps/checked_map.h"
#include "ops/training.h"

namespace voxact::detail {

void prepare_gradients(const VerifiedMap& map, const GradientNeeds& needs, Backend& backend) {
  const Checks checks("prepare_gradients", backend.context().device);
  checks.on_device("the map", CheckedMap::of(map).output().device());
  if (needs.input) CheckedMap::reverse(map, checks, backend);
  if (needs.weights) std::ignore = CheckedMap::of(map).pair_lists(backend, needs.most_pairs);
}

void prepare_gradients(const IndexMap& map, Backend& backend) {
  CheckedLinks::grouped(map, backend);
  CheckedLinks::grouped(map.reversed(), backend);
}

}  // namespace voxact::detail
