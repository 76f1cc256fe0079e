#include "runtime/run_maps.h"

#include <algorithm>
#include <optional>

#include "core/capture.h"
#include "maps/checked_map.h"
#include "maps/window_links.h"
#include "runtime/operation.h"
#include "runtime/run.h"

namespace voxact::detail {
namespace {

Checks checks_on(const Backend& backend) { return {"run", backend.context().device}; }

}  // namespace

void RunMaps::build(int index, Run& run) {
  const Node& node = graph_.nodes[index];
  Backend& backend = node.constant ? run.running_backend() : run.backend();
  if (node.along_links) return build_window_links(index, backend);
  const bool waits = backend.capture() == nullptr;
  const Row most_rows = waits ? kAnyRows : capacities_[index];
  if (node.stride.empty()) {
    const PaddedRows rows = node.operation->list(node, run, most_rows, backend);
    listed_[index] = {rows, waits ? nullptr : backend.fence(), nullptr};
    return;
  }
  // Features lie in memory that later passes reuse, so rows that read them keep their turn.
  std::optional<Capture::Branch> branch;
  if (std::ranges::none_of(node.inputs, [&](int at) { return graph_.nodes[at].is_features(); }))
    branch.emplace(backend);
  const Cloud::Sites& sites = sites_[index] = node.operation->build(node, run, most_rows, backend);
  if (!waits || sites->is_counted()) return;
  if (const auto item = sites->fetch_rejected(backend)) node.operation->explain(node, *item, run);
}

void RunMaps::build_window_links(int index, Backend& backend) {
  const Capture::Branch branch(backend);
  const Node& node = graph_.nodes[index];
  const Checks checks = checks_on(backend);
  const SiteSet& from = *sites_.at(node.inputs[1]);
  const IndexMap links =
      window_links(from, *sites_.at(node.inputs[2]), {node.kernel, from.stride(), checks}, checks,
                   backend, backend.capture() == nullptr ? 0 : capacities_[index]);
  CheckedLinks::grouped(links, backend);
  windows_.emplace(index, links);
}

Row RunMaps::bound(int node) const {
  if (graph_.nodes[node].along_links) return static_cast<Row>(windows_.at(node).links());
  return listed_.contains(node) ? listed_.at(node).rows.bound : sites_.at(node)->bound();
}

PaddedRows RunMaps::rows(int node, const Backend& backend) const {
  if (!listed_.contains(node)) return rows_of(*sites_.at(node), backend);
  const Listed& listed = listed_.at(node);
  if (listed.fence != nullptr) listed.fence->admit(backend, false);
  return listed.rows;
}

const Cloud::Sites& RunMaps::side(int node, Backend& backend) {
  if (!listed_.contains(node)) return sites_.at(node);
  Cloud::Sites& line = listed_.at(node).line;
  if (line == nullptr) line = line_sites(rows(node, backend), backend);
  return line;
}

VerifiedMap RunMaps::windows(int layer, Run& run) {
  const Node& node = graph_.nodes[layer];
  const bool is_linear = node.is("linear");
  const int from = is_linear ? node.rows : node.inputs[1];
  const int onto = is_linear ? node.rows : node.inputs[2];
  const KernelShape shape = is_linear ? KernelShape{.size = 1} : node.kernel;
  const bool constant = graph_.nodes[from].constant && graph_.nodes[onto].constant;
  Backend& backend = constant ? run.running_backend() : run.backend();
  Cloud& cache = constant ? *constant_cloud_ : *cloud_;
  const Capture::Branch branch(backend);
  const CoordinateMap input = cache.handle(side(from, backend));
  VerifiedMap map = kernel_map(input, cache.handle(side(onto, backend)), shape, backend.context());
  if (constant) CheckedMap::of(map).require_passed(backend);
  return map;
}

RawLinks RunMaps::locate(int sites, int node, Match match, Backend& backend) const {
  return padded_links(*sites_.at(sites), rows(node, backend), match, checks_on(backend), backend);
}

const IndexMap& RunMaps::from_sites(int sites, int node, Match match, Combine combine,
                                    Backend& backend) {
  const bool single = combine == Combine::kFirst || combine == Combine::kLast;
  const std::tuple key{sites, node, match, single ? combine : Combine::kSum};
  if (links_.contains(key)) return links_.at(key);
  const Node& made = graph_.nodes[sites];
  const bool known = combine == Combine::kFirst && match == Match::kCell && made.is("voxelize") &&
                     made.inputs[0] == node;
  const RawLinks raw = known ? first_point_links(*sites_.at(sites), bound(node), backend)
                       : single
                           ? one_link_each(from_sites(sites, node, match, Combine::kSum, backend),
                                           combine == Combine::kLast, backend)
                           : locate(sites, node, match, backend);
  return links_.emplace(key, CheckedLinks::verify(raw, backend)).first->second;
}

IndexMap RunMaps::links(const Linking& linking, Backend& backend) {
  const Capture::Branch branch(backend);
  const IndexMap& outward =
      from_sites(linking.sites, linking.rows, linking.match, linking.combine, backend);
  const IndexMap map = linking.inward ? outward.reversed() : outward;
  CheckedLinks::grouped(map, backend);
  return map;
}

const IndexMap& RunMaps::samples(int samples, int node, Backend& backend) {
  const std::pair key{samples, node};
  if (samples_.contains(key)) return samples_.at(key);
  const Capture::Branch branch(backend);
  const RawLinks found = locate(samples, node, Match::kSample, backend);
  const IndexMap map = CheckedLinks::verify({found.count, {found.count}, found.sources}, backend);
  CheckedLinks::grouped(map, backend);
  return samples_.emplace(key, map).first->second;
}

}  // namespace voxact::detail
