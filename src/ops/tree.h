#pragma once

#include "core/capture.h"
#include "ops/tree_steps.h"

namespace voxact::detail {

/// Queues a ReduceTree. Its workspace is one Sum per pack and 2^`leaf_bits` places.
template <class Term>
void reduce_segments(const Term& term, const Segments& segments, int packs, Backend& backend,
                     int leaf_bits = ReduceTree<Term>::kFanBits) {
  using Tree = ReduceTree<Term>;
  using Sum = typename Term::Sum;
  Tree tree{term, segments, packs, leaf_bits};
  const auto items = [&](int level) {
    return std::int64_t{tree.first_node(segments.places, level)} * packs;
  };
  std::int64_t nodes = 0;
  for (int level = 1; tree.uses(level, segments.longest); ++level) nodes += items(level);
  const auto memory = scratch(Scratch::kPartials, nodes * std::int64_t{sizeof(Sum)}, backend);
  Sum* next = reinterpret_cast<Sum*>(memory.data());
  for (; tree.uses(tree.levels + 1, segments.longest); ++tree.levels) {
    tree.nodes[tree.levels] = next;
    next += items(tree.levels + 1);
    backend.run(tree, items(tree.levels + 1));
  }
  tree.finishing = true;
  backend.run(tree, std::int64_t{segments.count} * packs);
}

}  // namespace voxact::detail
