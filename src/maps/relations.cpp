#include "voxact/relations.h"

#include <numeric>

#include "maps/checked_links.h"
#include "maps/cloud.h"
#include "maps/derived_sites.h"
#include "maps/relation_steps.h"
#include "voxact/voxelize.h"

namespace voxact {

using namespace detail;

namespace {

/// Returns the dimension.
int check_points(const ConstTensorView& points, int corners, const Checks& checks) {
  checks.tensor("the points", points, 2, "[points, 1 + dimension], batch index first");
  checks.dimension(points.shape[1] - 1);
  if (points.shape[0] > kMaxRows / corners) {
    checks.fail("got ", points.shape[0], " points, but the limit is ", kMaxRows / corners);
  }
  return static_cast<int>(points.shape[1]) - 1;
}

[[noreturn]] void explain(const ConstTensorView& points, std::int64_t point, const Checks& checks,
                          Backend& backend) {
  std::vector<double> values(points.shape[1]);
  for (int axis = 0; axis < std::ssize(values); ++axis) {
    values[axis] = backend.fetch_element<double>(as_matrix(points), point, axis);
  }
  checks.fail("point ", point, " is ", tuple_text(values),
              is_int32(values[0]) ? ", which is not finite; drop such rows first"
                                  : ", whose batch index is not an int32; is it the first column?");
}

IndexMap match_points(const SiteSet& sites, const ConstTensorView& points, Match match,
                      const Checks& checks, Backend& backend) {
  const int corners = match == Match::kCorners ? 1 << sites.dimension() : 1;
  if (check_points(points, corners, checks) != sites.dimension()) {
    checks.fail("the points ", shape_text(points), " need a batch index and ", sites.dimension(),
                " coordinates, as the map has");
  }
  const auto count = static_cast<Row>(points.shape[0]);
  const Row items = count * corners;
  const auto row_of = backend.allocate<Row>(items);
  const auto found = backend.allocate<Row>(items);
  const auto weights = backend.allocate<double>(match == Match::kCorners ? items : 0);
  const PointMatches matches{corners, row_of.data(), found.data(), weights.data()};
  const auto bad = backend.allocate_zeros<FirstBroken>(1);
  const Locator locator{sites.view(backend),
                        as_matrix(points),
                        sites.dimension(),
                        as_stride(sites.stride()),
                        match,
                        corners};
  backend.run(LocatePoints{locator, matches, bad.data()}, items);
  backend.inclusive_scan(found.data(), items);
  if (const auto point = fetch_first(bad.data(), backend)) explain(points, *point, checks, backend);

  RawLinks raw{.count = items > 0 ? backend.fetch(found.data() + items - 1) : 0,
               .sources = {sites.fetch_rows(backend), row_of},
               .targets = {count}};
  // Where each point has one row, the candidates are the links.
  if (corners > 1 || raw.count < count) {
    raw.sources.row_of = backend.allocate<Row>(raw.count);
    raw.targets.row_of = backend.allocate<Row>(raw.count);
    raw.weights = backend.allocate<double>(corners > 1 ? raw.count : 0);
    backend.run(ListMatches{matches, raw.sources.row_of.data(), raw.targets.row_of.data(),
                            raw.weights.data()},
                items);
  }
  return CheckedLinks::verify(std::move(raw), backend);
}

}  // namespace

Related prune(const CoordinateMap& input, const ConstTensorView& keep, const Context& context) {
  const Checks checks("prune", context.device);
  checks.on_device("the coordinates", input.device());
  if (Cloud::sites_of(input)->has_repeats()) {
    checks.fail("these rows repeat sites; select from their coordinates, and insert those");
  }
  const auto rows = static_cast<Row>(input.fetch_rows(context));
  checks.shaped("the mask", keep, {rows}, "[rows]");
  checks.integer("the mask", keep);
  const auto backend = make_backend(context, checks.operation());
  const SiteSet& source = *Cloud::sites_of(input);
  const Candidates candidates(rows, input.dimension(), *backend);
  backend->run(StageKept{candidates.staging(), source.view(*backend), as_matrix(keep)}, rows);
  // It starts a cloud, so that pruning one map again and again does not fill that map's cache.
  const auto sites = std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kKept, input.stride(), source.source()},
      *backend);
  const Row kept = sites->fetch_rows(*backend);
  return {
      Cloud::found(sites),
      CheckedLinks::verify({kept, {rows, sites->first_candidates(*backend)}, {kept}}, *backend)};
}

Related unite(std::span<const CoordinateMap> inputs, const Context& context) {
  const Checks checks("union", context.device);
  if (inputs.empty()) checks.fail("got no coordinate maps");
  std::vector<int> stride = inputs[0].stride();
  const int dimension = inputs[0].dimension();
  std::int64_t total = 0;
  for (const CoordinateMap& input : inputs) {
    checks.on_device("coordinates", input.device());
    if (input.dimension() != dimension) {
      checks.fail("got coordinates with ", dimension, " and ", input.dimension(), " spatial axes");
    }
    for (int axis = 0; axis < dimension; ++axis) {
      stride[axis] = std::gcd(stride[axis], input.stride()[axis]);
    }
    total += input.fetch_rows(context);
  }
  const auto backend = make_backend(context, checks.operation());
  const auto all = backend->allocate<Row>(total * (1 + dimension));
  Row* next = all.data();
  for (const CoordinateMap& input : inputs) {
    const std::int64_t rows = input.fetch_rows(context);
    input.copy_coordinates(make_view(next, {rows, 1 + dimension}, context.device), context);
    next += rows * (1 + dimension);
  }
  const Voxels voxels = insert_coordinates(
      make_view(all.data(), {total, 1 + dimension}, context.device), stride, context);
  return {voxels.map(), voxels.links(context)};
}

Related group_by_sample(const ConstTensorView& points, const Context& context) {
  const Checks checks("group_by_sample", context.device);
  const int dimension = check_points(points, 1, checks);
  const auto count = static_cast<Row>(points.shape[0]);
  const auto backend = make_backend(context, checks.operation());
  const auto sites = sample_sites({as_matrix(points), nullptr, count}, dimension, *backend);
  return {Cloud::found(sites),
          match_points(*sites, points, Match::kSample, checks, *backend).reversed()};
}

IndexMap locate(const CoordinateMap& map, const ConstTensorView& points, Match match,
                const Context& context) {
  const Checks checks("locate", context.device);
  checks.on_device("the coordinates", map.device());
  return match_points(*Cloud::sites_of(map), points, match, checks,
                      *make_backend(context, checks.operation()));
}

IndexMap place_in_grid(const CoordinateMap& map, const Grid& grid, const Context& context) {
  const Checks checks("dense", context.device);
  checks.on_device("the coordinates", map.device());
  const int dimension = map.dimension();
  if (std::ssize(grid.shape) != 1 + dimension || std::ssize(grid.origin) != dimension) {
    checks.fail("the coordinates have ", dimension,
                " spatial axes, but the grid has samples and cells ", tuple_text(grid.shape),
                " from ", tuple_text(grid.origin));
  }
  const std::vector<int> spacing = checks.per_axis("the spacing", grid.spacing, dimension);
  Site origin;
  Site shape = as_stride({});
  std::int64_t cells = 1;
  for (int lane = 0; lane <= dimension; ++lane) {
    const std::int64_t size = grid.shape[lane];
    if (size < 0 || size > kMaxRows || cells * size > kMaxRows) {
      checks.fail("a grid of ", tuple_text(grid.shape), " must have 0 to ", kMaxRows, " cells");
    }
    cells *= size;
    shape[lane] = static_cast<std::int32_t>(size);
    if (lane > 0) origin[lane] = grid.origin[lane - 1];
  }

  const auto rows = static_cast<Row>(map.fetch_rows(context));
  const auto backend = make_backend(context, checks.operation());
  const SiteSetView sites = Cloud::sites_of(map)->view(*backend);
  const auto cell_of = backend->allocate<Row>(rows);
  const auto outside = backend->allocate_zeros<FirstBroken>(1);
  backend->run(FindCells{sites, origin, as_stride(spacing), shape, cell_of.data(), outside.data()},
               rows);
  if (const auto row = fetch_first(outside.data(), *backend)) {
    std::vector<int> site(1 + dimension);
    backend->download(site.data(), sites.table.sites.quads + *row * quads_for(dimension),
                      site.size() * sizeof(int));
    checks.fail("row ", *row, " is ", tuple_text(site), ", which is not in the grid of ",
                tuple_text(grid.shape), " samples and cells from ", tuple_text(grid.origin),
                " in steps of ", tuple_text(spacing));
  }
  return CheckedLinks::verify({rows, {rows}, {static_cast<Row>(cells), cell_of}}, *backend);
}

}  // namespace voxact
