#include "maps/padded_maps.h"

#include "maps/padded_steps.h"

namespace voxact::detail {
namespace {

Row with_corners(Row rows, int corners, const Checks& checks) {
  const std::int64_t items = std::int64_t{rows} * corners;
  if (items > kMaxRows)
    checks.fail(rows, " rows have ", items, " corners, but the limit is ", kMaxRows);
  return static_cast<Row>(items);
}

/// Uninitialised, with a spare row on each side.
RawLinks new_links(Row count, Row sites, Row rows, Backend& backend) {
  return {
      count, {sites + 1, backend.allocate<Row>(count)}, {rows + 1, backend.allocate<Row>(count)}};
}

PaddedLinks view_of(const RawLinks& raw) {
  return {raw.sources.row_of.data(), raw.targets.row_of.data(), raw.sources.rows - 1,
          raw.targets.rows - 1};
}

}  // namespace

PaddedRows rows_of(const SiteSet& sites, const Backend& backend) {
  const SiteSetView view = sites.view(backend);
  return {{view.table.sites.quads, DType::kInt32, view.table.sites.wide ? kLanes : kLanes / 2},
          view.count,
          sites.bound()};
}

Cloud::Sites cell_sites(const PaddedRows& rows, const CellGrid& grid, SiteSet::Origin origin,
                        const Checks& checks, Backend& backend, Row most_rows) {
  const auto dimension = static_cast<int>(grid.stride.size());
  const int corners = grid.corners ? 1 << dimension : 1;
  const Row items = with_corners(rows.bound, corners, checks);
  const Candidates candidates(items, dimension, backend);
  backend.run(StageCells{.staging = candidates.staging(),
                         .rows = rows,
                         .dimension = dimension,
                         .corners = corners,
                         .cell = as_stride(grid.cell),
                         .stride = as_stride(grid.stride),
                         .box = grid.box.empty() ? Site() : as_stride(grid.box),
                         .crops = grid.crops},
              items);
  return std::make_shared<const SiteSet>(candidates, SiteSet::Lineage{origin, grid.stride}, backend,
                                         most_rows);
}

Cloud::Sites line_sites(const PaddedRows& rows, Backend& backend) {
  const Candidates line(rows.bound, 1, backend);
  backend.run(StageLine{line.staging(), rows.count}, rows.bound);
  return std::make_shared<const SiteSet>(line, SiteSet::Lineage{SiteSet::Origin::kGenerated, {1}},
                                         backend);
}

RawLinks padded_links(const SiteSet& sites, const PaddedRows& rows, Match match,
                      const Checks& checks, Backend& backend) {
  const int corners = match == Match::kCorners ? 1 << sites.dimension() : 1;
  RawLinks raw =
      new_links(with_corners(rows.bound, corners, checks), sites.bound(), rows.bound, backend);
  raw.weights = backend.allocate<double>(corners > 1 ? raw.count : 0);
  const Locator locator{sites.view(backend),
                        rows.coordinates,
                        sites.dimension(),
                        as_stride(sites.stride()),
                        match,
                        corners};
  backend.run(LinkRows{locator, rows.count, view_of(raw), raw.weights.data()}, raw.count);
  return raw;
}

RawLinks one_link_each(const IndexMap& all, bool last, Backend& backend) {
  const GroupedLinks by_site = CheckedLinks::grouped(all.reversed(), backend);
  const auto sites = static_cast<Row>(all.source_rows() - 1);
  RawLinks raw = new_links(sites, sites, static_cast<Row>(all.target_rows() - 1), backend);
  backend.run(KeepOneLink{by_site, last, view_of(raw)}, sites);
  return raw;
}

RawLinks first_point_links(const SiteSet& voxels, Row points, Backend& backend) {
  // Voxelising has found them, so they need no grouping. The links that do not exist stay on their
  // own sites, which are past the count.
  const Row sites = voxels.bound() + 1;
  RawLinks raw{sites, {sites}, {points + 1, backend.allocate<Row>(sites)}};
  backend.run(ListFirstPoints{voxels.first_candidates(backend).data(), voxels.view(backend).count,
                              points, raw.targets.row_of.data()},
              sites);
  return raw;
}

}  // namespace voxact::detail
