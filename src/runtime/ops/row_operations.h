// The operations that choose, join and sum over rows, and what they share.
#pragma once

#include <map>
#include <memory>

#include "core/capture.h"
#include "runtime/node_reader.h"
#include "runtime/operation.h"
#include "runtime/run.h"

namespace voxact::detail {

std::shared_ptr<const Operation> read_union(NodeReader& reader);
std::shared_ptr<const Operation> read_selection(NodeReader& reader);
std::shared_ptr<const Operation> read_take(NodeReader& reader);
std::shared_ptr<const Operation> read_end_to_end(NodeReader& reader);
std::shared_ptr<const Operation> read_place(NodeReader& reader);
std::shared_ptr<const Operation> read_groups(NodeReader& reader);
std::shared_ptr<const Operation> read_by_batch(NodeReader& reader);
std::shared_ptr<const Operation> read_reduce(NodeReader& reader);
std::shared_ptr<const Operation> read_spread(NodeReader& reader);
std::shared_ptr<const Operation> read_coordinates(NodeReader& reader);
std::shared_ptr<const Operation> read_points_at(NodeReader& reader);

/// The columns of the coordinates of some rows, with the batch index.
inline int width_of(const Node& rows, const Graph& graph) {
  return 1 + (rows.stride.empty() ? graph.info.dimension : static_cast<int>(rows.stride.size()));
}

inline bool is_groups(const Node& node) { return node.is("whole") || node.is("batches"); }

/// The links to each row of `onto` from one of `from`. A run makes them once, on a branch.
template <class Make>
const IndexMap& links_between(int from, int onto, Run& run, const Make& make) {
  auto& known = run.kept<std::map<int, IndexMap>>(onto);
  if (!known) known.emplace();
  if (const auto found = known->find(from); found != known->end()) return found->second;
  const Capture::Branch branch(run.backend());
  return known->emplace(from, make()).first->second;
}

}  // namespace voxact::detail
