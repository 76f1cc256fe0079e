// All that tiling reads from a graph.
#pragma once

#include "runtime/graph.h"

namespace voxact::detail {

/// Of the first output. An operation that is not known here has no finite reach.
Reach reach_of(const Graph& graph);

/// Makes the graph what it would be if it had been exported with a huge spatial size on `axis`.
void remove_upper_edge(Graph& graph, int axis);

}  // namespace voxact::detail
