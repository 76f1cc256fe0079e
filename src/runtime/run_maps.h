// The rows and links of a graph. Each comes once from the engine's builders in maps/, on a branch
// of its own.
#pragma once

#include <map>
#include <span>
#include <tuple>

#include "maps/checked_links.h"
#include "maps/derived_sites.h"
#include "maps/padded_maps.h"
#include "runtime/graph.h"

namespace voxact::detail {

class RunMaps {
 public:
  /// Builds every node's rows. A back end that runs counts each of them, and refuses bad
  /// coordinates before any feature is touched. One that captures needs `capacities`, by node.
  RunMaps(const Graph& graph, const PaddedRows& points, std::span<const Row> capacities,
          Backend& backend);

  /// The count of a node's rows or links, or in a capture the capacity.
  [[nodiscard]] Row bound(int node) const;
  [[nodiscard]] PaddedRows rows(int node, const Backend& backend) const;

  /// The points can stand on both sides of a kernel that looks at no neighbour.
  VerifiedMap windows(int from, int onto, const KernelShape& shape, Backend& backend);

  /// Of a pool along links. In a capture each side has one more row than its bound.
  [[nodiscard]] const IndexMap& window_links_of(int pool) const { return windows_.at(pool); }
  /// A gather's or a scatter's, grouped by the rows that it writes. Each side has one more row than
  /// its bound: see PaddedLinks.
  IndexMap links(const Node& move, Backend& backend);
  /// From each row of `node` to its sample, or to the spare one.
  const IndexMap& samples(int node, Backend& backend);
  /// For each row of `node` and each of its corners: a row of `sites`, or the spare one.
  [[nodiscard]] RawLinks locate(int sites, int node, Match match, Backend& backend) const;

  /// Waits, and throws VerificationError for a kernel map that failed.
  void require_passed(Backend& backend) const { cloud_->require_passed(backend); }

 private:
  [[nodiscard]] Cloud::Sites build(const Node& node, Row most_rows, Backend& backend) const;
  [[nodiscard]] Cloud::Sites cells(const Node& node, Row most_rows, Backend& backend) const;
  [[noreturn]] void explain(const Node& node, std::int64_t item, Backend& backend) const;
  const IndexMap& from_sites(int sites, int node, Match match, Combine combine, Backend& backend);

  const Graph& graph_;
  PaddedRows points_;
  std::shared_ptr<Cloud> cloud_ = std::make_shared<Cloud>();
  std::map<int, Cloud::Sites> sites_;
  std::map<int, IndexMap> samples_;
  std::map<int, IndexMap> windows_;
  std::map<std::tuple<int, int, Match, Combine>, IndexMap> links_;
};

}  // namespace voxact::detail
