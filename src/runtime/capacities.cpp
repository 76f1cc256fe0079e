#include "runtime/capacities.h"

#include <algorithm>
#include <functional>

#include "maps/checked_map.h"

namespace voxact::detail {
namespace {

std::vector<Row> count_needs(Run& counted, const Program& program) {
  std::vector<Row> needs(program.graph.nodes.size(), -1);
  for (int index = 1; index < std::ssize(needs); ++index) {
    const Node& node = counted.node(index);
    if (node.has_capacity()) needs[index] = counted.maps().bound(index);
    if (!node.is("conv") || !program.is_differentiated[index]) continue;
    const VerifiedMap map = counted.maps().windows(index, counted);
    const std::int64_t pairs = CheckedMap::of(map).fetch_pairs(counted.backend());
    needs[index] = static_cast<Row>(std::min<std::int64_t>(pairs, INT32_MAX));
  }
  return needs;
}

}  // namespace

Row with_headroom(Row rows, const Graph& graph) {
  // Training keeps most of its matrices at once, so it has less.
  const std::int64_t spare = rows / (graph.gradients ? 16 : 4) + 16;
  return static_cast<Row>(std::min(rows + spare, rows > kMaxRows ? INT32_MAX : kMaxRows));
}

bool Capacities::grow_to(Run& counted, const Program& program) {
  const Graph& graph = program.graph;
  const std::vector<Row> needs = count_needs(counted, program);
  rows_.resize(needs.size(), -1);
  if (!counted.has_repeats() || has_repeats_) {
    if (std::ranges::equal(needs, rows_, std::less_equal())) return false;
  }
  has_repeats_ |= counted.has_repeats();
  // One level that overflows is a sign that the others soon would.
  for (std::size_t at = 1; at < needs.size(); ++at) {
    if (needs[at] < 0) continue;
    const Node& node = graph.nodes[at];
    // Pairs, and rows that features choose, change more from cloud to cloud than the points do.
    const bool swings = node.follows_features || node.is("conv");
    const Row room = with_headroom(needs[at], graph);
    rows_[at] = std::max(rows_[at], swings ? with_headroom(room, graph) : room);
    // Its voxels can then stand in for it.
    if (node.is("all_rows")) rows_[node.inputs[0]] = kAnyRows;
  }
  return true;
}

}  // namespace voxact::detail
