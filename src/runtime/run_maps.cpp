#include "runtime/run_maps.h"

#include <algorithm>
#include <cmath>

#include "core/capture.h"
#include "maps/padded_steps.h"

namespace voxact::detail {
namespace {

Checks checks_on(const Backend& backend) { return {"run", backend.context().device}; }

std::int64_t with_corners(Row rows, int corners, const Backend& backend) {
  const std::int64_t items = std::int64_t{rows} * corners;
  if (items > kMaxRows)
    checks_on(backend).fail(rows, " rows have ", items, " corners, but the limit is ", kMaxRows);
  return items;
}

/// Uninitialised, with a spare row on each side.
RawLinks new_links(std::int64_t count, Row sites, Row rows, Backend& backend) {
  return {static_cast<Row>(count),
          {sites + 1, backend.allocate<Row>(count)},
          {rows + 1, backend.allocate<Row>(count)}};
}

PaddedLinks view_of(const RawLinks& raw) {
  return {raw.sources.row_of.data(), raw.targets.row_of.data(), raw.sources.rows - 1,
          raw.targets.rows - 1};
}

RawLinks one_link_each(const IndexMap& all, bool last, Backend& backend) {
  const GroupedLinks by_site = CheckedLinks::grouped(all.reversed(), backend);
  const auto sites = static_cast<Row>(all.source_rows() - 1);
  RawLinks raw = new_links(sites, sites, static_cast<Row>(all.target_rows() - 1), backend);
  backend.run(KeepOneLink{by_site, last, view_of(raw)}, sites);
  return raw;
}

/// Voxelising has found them, so they need no grouping. Its links that do not exist stay on their
/// own sites, which are past the count.
RawLinks first_points(const SiteSet& voxels, Row points, Backend& backend) {
  const Row sites = voxels.bound() + 1;
  RawLinks raw{sites, {sites}, {points + 1, backend.allocate<Row>(sites)}};
  backend.run(ListFirstPoints{voxels.first_candidates(backend).data(), voxels.view(backend).count,
                              points, raw.targets.row_of.data()},
              sites);
  return raw;
}

}  // namespace

RunMaps::RunMaps(const Graph& graph, const PaddedRows& points, std::span<const Row> capacities,
                 Backend& backend)
    : graph_(graph), points_(points) {
  const bool waits = backend.capture() == nullptr;
  for (int index = 1; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (node.is_features()) continue;
    const Capture::Branch branch(backend);
    const Cloud::Sites& sites = sites_[index] =
        build(node, waits ? kAnyRows : capacities[index], backend);
    if (!waits || sites->is_counted()) continue;
    if (const auto item = sites->fetch_rejected(backend)) explain(node, *item, backend);
  }
}

PaddedRows RunMaps::rows(int node, const Backend& backend) const {
  if (node == 0) return points_;
  const SiteSetView sites = sites_.at(node)->view(backend);
  return {{sites.table.sites.quads, DType::kInt32, sites.table.sites.wide ? kLanes : kLanes / 2},
          sites.count,
          bound(node)};
}

Cloud::Sites RunMaps::build(const Node& node, Row most_rows, Backend& backend) const {
  if (node.op == Op::kSamples)
    return sample_sites(points_, graph_.info.dimension, backend, most_rows);
  if (node.op != Op::kAfter) return cells(node, most_rows, backend);
  const Cloud::Sites& source = sites_.at(node.inputs[0]);
  const Checks checks = checks_on(backend);
  if (node.kernel.generative)
    return generated_sites(source, {node.kernel, source->stride(), checks}, checks, backend,
                           most_rows);
  if (node.stride == source->stride()) return source;
  return strided_sites(source, node.stride, checks, backend, most_rows);
}

Cloud::Sites RunMaps::cells(const Node& node, Row most_rows, Backend& backend) const {
  const int dimension = graph_.info.dimension;
  const int source = node.inputs[0];
  const int corners = node.op == Op::kCorners ? 1 << dimension : 1;
  const std::int64_t items = with_corners(bound(source), corners, backend);
  const Candidates candidates(items, dimension, backend);
  backend.run(StageCells{.staging = candidates.staging(),
                         .rows = rows(source, backend),
                         .dimension = dimension,
                         .corners = corners,
                         .cell = as_stride(node.op == Op::kRescale ? graph_.nodes[source].stride
                                                                   : node.stride),
                         .stride = as_stride(node.stride),
                         .box = node.size.empty() ? Site() : as_stride(node.size),
                         .crops = node.op == Op::kCrop},
              items);
  const auto origin =
      node.op == Op::kVoxelize ? SiteSet::Origin::kPoints : SiteSet::Origin::kGenerated;
  return std::make_shared<const SiteSet>(candidates, SiteSet::Lineage{origin, node.stride}, backend,
                                         most_rows);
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
  if (from == 0 && !sites_.contains(0)) {
    const Candidates line(points_.bound, 1, backend);
    backend.run(StageLine{line.staging(), points_.count}, points_.bound);
    sites_[0] = std::make_shared<const SiteSet>(
        line, SiteSet::Lineage{SiteSet::Origin::kGenerated, {1}}, backend);
  }
  return kernel_map(cloud_->handle(sites_.at(from)), cloud_->handle(sites_.at(onto)), shape,
                    backend.context());
}

RawLinks RunMaps::locate(int sites, int node, Match match, Backend& backend) const {
  const SiteSet& table = *sites_.at(sites);
  const int corners = match == Match::kCorners ? 1 << table.dimension() : 1;
  const PaddedRows given = rows(node, backend);
  RawLinks raw =
      new_links(with_corners(given.bound, corners, backend), table.bound(), given.bound, backend);
  raw.weights = backend.allocate<double>(corners > 1 ? raw.count : 0);
  const Locator locator{table.view(backend),
                        given.coordinates,
                        table.dimension(),
                        as_stride(table.stride()),
                        match,
                        corners};
  backend.run(LinkRows{locator, given.count, view_of(raw), raw.weights.data()}, raw.count);
  return raw;
}

const IndexMap& RunMaps::from_sites(int sites, int node, Match match, Combine combine,
                                    Backend& backend) {
  const bool single = combine == Combine::kFirst || combine == Combine::kLast;
  const std::tuple key{sites, node, match, single ? combine : Combine::kSum};
  if (links_.contains(key)) return links_.at(key);
  const Node& made = graph_.nodes[sites];
  const bool known = combine == Combine::kFirst && match == Match::kCell &&
                     made.op == Op::kVoxelize && made.inputs[0] == node;
  const RawLinks raw = known ? first_points(*sites_.at(sites), bound(node), backend)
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
