// The rows and links of one run of a graph. Each is built and verified when it is first needed.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "runtime/program.h"

namespace voxact::detail {

class RunMaps {
 public:
  /// Builds every node's rows, so that bad coordinates are refused before any feature is touched.
  RunMaps(const Graph& graph, const ConstTensorView& points, Backend& backend);

  [[nodiscard]] std::int64_t rows(int node) const;
  [[nodiscard]] const CoordinateMap& sites(int node) const { return sites_.at(node); }
  /// A map with as many rows as `node`, for a layer that looks at no neighbour.
  const CoordinateMap& any_sites(int node);
  ConstTensorView coordinates(int node);

  /// From the sites of one node to the rows of another. With kFirst or kLast, each site keeps only
  /// that one of its links.
  const IndexMap& links(int from, int onto, Match match, Combine combine = Combine::kSum);
  /// From each row of `node` to its sample.
  const IndexMap& samples(int node);

 private:
  CoordinateMap build(const Node& node);
  CoordinateMap voxelize(const Node& node);
  CoordinateMap corners(const Node& node);
  CoordinateMap crop(const Node& node);
  CoordinateMap rescale(const Node& node);
  IndexMap one_link_each(const IndexMap& all, bool last);
  /// A node's coordinates, [rows, width], with each spatial one passed through `change(it, axis)`.
  template <class Change>
  Buffer<double> changed(int node, const Change& change);
  CoordinateMap insert(const Buffer<double>& coordinates, const std::vector<int>& stride);

  const Graph& graph_;
  ConstTensorView points_;
  Backend& backend_;
  int width_;
  std::map<int, CoordinateMap> sites_;
  std::map<int, OwnedTensor> coordinates_;
  std::map<int, IndexMap> samples_;
  std::map<std::tuple<int, int, Match, Combine>, IndexMap> links_;
};

}  // namespace voxact::detail
