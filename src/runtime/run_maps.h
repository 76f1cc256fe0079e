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

class Run;

/// Which rows of two nodes are linked.
struct Linking {
  int sites;
  int rows;
  Match match;
  Combine combine = Combine::kSum;
  bool inward = false;  ///< From the rows to the sites.
};

class RunMaps {
 public:
  /// A capture needs `capacities`, by node.
  RunMaps(const Graph& graph, const PaddedRows& points, std::span<const Row> capacities)
      : graph_(graph), capacities_(capacities) {
    listed_[0].rows = points;
  }

  /// Builds a node's rows, or a large pool's links. A back end that runs counts them, and refuses
  /// bad coordinates.
  void build(int index, Run& run);

  /// The count of a node's rows or links, or in a capture the capacity.
  [[nodiscard]] Row bound(int node) const;
  [[nodiscard]] PaddedRows rows(int node, const Backend& backend) const;
  /// Of rows that have a stride.
  [[nodiscard]] const Cloud::Sites& sites(int node) const { return sites_.at(node); }
  /// The cache for what is derived from a node's rows.
  [[nodiscard]] Cloud& cloud(const Node& node) const {
    return node.constant ? *constant_cloud_ : *cloud_;
  }

  /// The map of a convolution, a pool or a linear layer. Rows that are no sites can stand on both
  /// sides of a kernel that looks at no neighbour.
  VerifiedMap windows(int layer, Run& run);

  /// Of a pool along links. In a capture each side has one more row than its bound.
  [[nodiscard]] const IndexMap& window_links_of(int pool) const { return windows_.at(pool); }
  /// Grouped by the rows that they lead to. Each side has one more row than its bound: see
  /// PaddedLinks.
  IndexMap links(const Linking& linking, Backend& backend);
  /// From each row of `node` to its row of `samples`, or to the spare one.
  const IndexMap& samples(int samples, int node, Backend& backend);
  /// For each row of `node` and each of its corners: a row of `sites`, or the spare one.
  [[nodiscard]] RawLinks locate(int sites, int node, Match match, Backend& backend) const;

  /// Waits, and throws VerificationError for a kernel map that failed.
  void require_passed(Backend& backend) const { cloud_->require_passed(backend); }

 private:
  /// Rows that are no sites.
  struct Listed {
    PaddedRows rows;
    std::unique_ptr<Fence> fence;  ///< Null for the points.
    Cloud::Sites line;             ///< A site for each, once a kernel needs it.
  };

  [[nodiscard]] const Cloud::Sites& side(int node, Backend& backend);
  void build_window_links(int index, Backend& backend);
  const IndexMap& from_sites(int sites, int node, Match match, Combine combine, Backend& backend);

  const Graph& graph_;
  std::span<const Row> capacities_;
  std::shared_ptr<Cloud> cloud_ = std::make_shared<Cloud>();
  /// Apart, since a wait reads all that a cloud has pending, and captured work has not run.
  std::shared_ptr<Cloud> constant_cloud_ = std::make_shared<Cloud>();
  std::map<int, Cloud::Sites> sites_;
  std::map<int, Listed> listed_;
  std::map<std::pair<int, int>, IndexMap> samples_;
  std::map<int, IndexMap> windows_;
  std::map<std::tuple<int, int, Match, Combine>, IndexMap> links_;
};

}  // namespace voxact::detail
