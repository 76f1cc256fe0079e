#include "runtime/run_maps.h"

#include <algorithm>
#include <cmath>

#include "core/capture.h"
#include "maps/window_links.h"

namespace voxact::detail {
namespace {

Checks checks_on(const Backend& backend) { return {"run", backend.context().device}; }

}  // namespace

RunMaps::RunMaps(const Graph& graph, const PaddedRows& points, std::span<const Row> capacities,
                 Backend& backend)
    : graph_(graph), points_(points) {
  const bool waits = backend.capture() == nullptr;
  for (int index = 1; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (!node.has_capacity()) continue;
    const Capture::Branch branch(backend);
    if (node.along_links) {
      const Checks checks = checks_on(backend);
      const SiteSet& from = *sites_.at(node.inputs[1]);
      const IndexMap links =
          window_links(from, *sites_.at(node.inputs[2]), {node.kernel, from.stride(), checks},
                       checks, backend, waits ? 0 : capacities[index]);
      CheckedLinks::grouped(links, backend);
      windows_.emplace(index, links);
      continue;
    }
    const Cloud::Sites& sites = sites_[index] =
        build(node, waits ? kAnyRows : capacities[index], backend);
    if (!waits || sites->is_counted()) continue;
    if (const auto item = sites->fetch_rejected(backend)) explain(node, *item, backend);
  }
}

Row RunMaps::bound(int node) const {
  if (graph_.nodes[node].along_links) return static_cast<Row>(windows_.at(node).links());
  return node == 0 ? points_.bound : sites_.at(node)->bound();
}

PaddedRows RunMaps::rows(int node, const Backend& backend) const {
  return node == 0 ? points_ : rows_of(*sites_.at(node), backend);
}

Cloud::Sites RunMaps::build(const Node& node, Row most_rows, Backend& backend) const {
  if (node.op == Op::kSamples)
    return sample_sites(points_, graph_.info.dimension, backend, most_rows);
  if (node.op == Op::kAllRows) return sites_.at(node.inputs[0])->all_rows(points_.count, backend);
  if (node.op != Op::kAfter) return cells(node, most_rows, backend);
  return output_sites(*cloud_, sites_.at(node.inputs[0]), node.kernel, checks_on(backend), backend,
                      most_rows);
}

Cloud::Sites RunMaps::cells(const Node& node, Row most_rows, Backend& backend) const {
  const int source = node.inputs[0];
  const CellGrid grid{.cell = node.op == Op::kRescale ? graph_.nodes[source].stride : node.stride,
                      .stride = node.stride,
                      .box = node.size,
                      .crops = node.op == Op::kCrop,
                      .corners = node.op == Op::kCorners};
  const auto origin =
      node.op == Op::kVoxelize ? SiteSet::Origin::kPoints : SiteSet::Origin::kGenerated;
  return cell_sites(rows(source, backend), grid, origin, checks_on(backend), backend, most_rows);
}

void RunMaps::explain(const Node& node, std::int64_t item, Backend& backend) const {
  const int source = node.inputs.empty() ? 0 : node.inputs[0];
  const std::int64_t row = node.op == Op::kCorners ? item >> graph_.info.dimension : item;
  std::vector<double> values(1 + graph_.info.dimension);
  for (int lane = 0; lane < std::ssize(values); ++lane)
    values[lane] = backend.fetch_element<double>(rows(source, backend).coordinates, row, lane);
  const Checks checks = checks_on(backend);
  const std::string subject = text(source == 0 ? "point " : "row ", row, " is ");
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
    checks.fail(subject, tuple_text(values), ", which is not finite; drop such rows first");
  if (!is_int32(values[0]))
    checks.fail(subject, tuple_text(values),
                ", whose batch index is not an int32; is it the first column?");
  if (!node.size.empty())
    checks.fail(subject, "outside the model's spatial size, which is from 0 to ",
                tuple_text(node.size));
  checks.fail(subject, tuple_text(values),
              ", whose voxel is outside the int32 range; shift the coordinates towards 0 or use "
              "larger voxels");
}

VerifiedMap RunMaps::windows(int from, int onto, const KernelShape& shape, Backend& backend) {
  const Capture::Branch branch(backend);
  if (from == 0 && !sites_.contains(0)) sites_[0] = line_sites(points_, backend);
  return kernel_map(cloud_->handle(sites_.at(from)), cloud_->handle(sites_.at(onto)), shape,
                    backend.context());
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
  const bool known = combine == Combine::kFirst && match == Match::kCell &&
                     made.op == Op::kVoxelize && made.inputs[0] == node;
  const RawLinks raw = known ? first_point_links(*sites_.at(sites), bound(node), backend)
                       : single
                           ? one_link_each(from_sites(sites, node, match, Combine::kSum, backend),
                                           combine == Combine::kLast, backend)
                           : locate(sites, node, match, backend);
  return links_.emplace(key, CheckedLinks::verify(raw, backend)).first->second;
}

IndexMap RunMaps::links(const Node& move, Backend& backend) {
  const Capture::Branch branch(backend);
  const int from = move.inputs[1];
  const int onto = move.inputs[2];
  const IndexMap map = move.op == Op::kGather
                           ? from_sites(from, onto, move.match, move.combine, backend)
                           : from_sites(onto, from, move.match, move.combine, backend).reversed();
  CheckedLinks::grouped(map, backend);
  return map;
}

const IndexMap& RunMaps::samples(int node, Backend& backend) {
  if (samples_.contains(node)) return samples_.at(node);
  const Capture::Branch branch(backend);
  const auto all = std::ranges::find(graph_.nodes, Op::kSamples, &Node::op) - graph_.nodes.begin();
  const RawLinks found = locate(static_cast<int>(all), node, Match::kSample, backend);
  const IndexMap map = CheckedLinks::verify({found.count, {found.count}, found.sources}, backend);
  CheckedLinks::grouped(map, backend);
  return samples_.emplace(node, map).first->second;
}

}  // namespace voxact::detail
