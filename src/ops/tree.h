#pragma once

#include <array>

#include "core/backend.h"
#include "ops/tree_steps.h"

namespace voxact::detail {

/// Queues a ReduceTree. Its workspace is one Sum per pack and 2^`leaf_bits` places.
template <class Term>
void reduce_segments(const Term& term, const Segments& segments, int packs, Backend& backend,
                     int leaf_bits = ReduceTree<Term>::kFanBits) {
  using Tree = ReduceTree<Term>;
  Tree tree{term, segments, packs, leaf_bits};
  std::array<Buffer<typename Term::Sum>, Tree::kMostLevels> nodes;
  // A level costs a launch, which pays once it replaces a few rounds of loads.
  for (; 2 * tree.span() <= segments.longest; ++tree.levels) {
    const std::int64_t items = segments.places / tree.span() * packs;
    nodes[tree.levels] = backend.allocate<typename Term::Sum>(items);
    tree.nodes[tree.levels] = nodes[tree.levels].data();
    backend.run(tree, items);
  }
  tree.finishing = true;
  backend.run(tree, std::int64_t{segments.count} * packs);
}

}  // namespace voxact::detail
