#include "voxact/voxel_generator.h"

#include <algorithm>
#include <cmath>

#include "maps/checked_links.h"
#include "maps/derived_sites.h"
#include "ops/voxel_generator.h"

namespace voxact {

using namespace detail;

namespace {

/// Returns the dimension.
int check_grid(const VoxelGeneration& call, const Checks& checks) {
  const auto dimension = static_cast<int>(call.grid.size());
  checks.dimension(std::ssize(call.grid));
  if (std::ssize(call.low) != dimension || std::ssize(call.voxel_size) != dimension) {
    checks.fail("the grid ", tuple_text(call.grid), ", its low corner ", tuple_text(call.low),
                " and the voxel size ", tuple_text(call.voxel_size),
                " need one value for each axis");
  }
  for (int axis = 0; axis < dimension; ++axis) {
    const float size = call.voxel_size[axis];
    if (!(size > 0) || std::isinf(size)) {
      checks.fail("the voxel size must be positive and finite, but is ",
                  tuple_text(call.voxel_size));
    }
    if (!std::isfinite(call.low[axis])) {
      checks.fail("the low corner must be finite, but is ", tuple_text(call.low));
    }
    if (call.grid[axis] < 1) checks.fail("the grid ", tuple_text(call.grid), " has no cells");
  }
  return dimension;
}

void check_tensors(const VoxelGeneration& call, int dimension, const Checks& checks) {
  checks.tensor("the points", call.points, 2, "[points, channels]");
  checks.floating("the points", call.points);
  const std::int64_t points = call.points.shape[0];
  const std::int64_t channels = call.points.shape[1];
  if (channels < dimension) {
    checks.fail("the points ", shape_text(call.points), " need ", dimension,
                " channels for their position");
  }
  if (points > kMaxRows) checks.fail("got ", points, " points, but the limit is ", kMaxRows);
  const char* const axes = "[most voxels, most points, channels]";
  checks.tensor("the voxels", call.voxels, 3, axes);
  const auto [voxels, places, width] = call.voxels.shape;
  checks.output("the voxels", call.voxels, {voxels, places, channels}, axes);
  if (places < 1 || places > kMaxRows) {
    checks.fail("a voxel must have room for 1 to ", kMaxRows, " points, not ", places);
  }
  if (call.voxels.dtype != call.points.dtype) {
    checks.fail("the voxels are ", call.voxels.dtype, " but the points are ", call.points.dtype);
  }
  checks.output("the cells", call.cells, {voxels, dimension}, "[most voxels, dimension]");
  checks.output("the counts", call.counts, {voxels}, "[most voxels]");
  checks.output("the points' voxels", call.voxel_of_point, {points}, "[points]");
  checks.integer("the cells", call.cells);
  checks.integer("the counts", call.counts);
  checks.integer("the points' voxels", call.voxel_of_point);
  for (const TensorView& out : {call.voxels, call.cells, call.counts, call.voxel_of_point}) {
    checks.disjoint(out, "the points", call.points);
  }
}

}  // namespace

Cloud::Sites detail::sites_in_grid(const ConstTensorView& points, const PaddedRows& rows,
                                   const VoxelGrid& grid, Backend& backend, Row most_rows) {
  const auto dimension = static_cast<int>(grid.cells.size());
  const Candidates candidates(points.shape[0], dimension, backend);
  StageInGrid stage{
      candidates.staging(), as_matrix(points), dimension, {}, {}, as_stride(grid.cells), rows};
  std::ranges::copy(grid.low, stage.low.begin() + 1);
  std::ranges::copy(grid.voxel_size, stage.voxel_size.begin() + 1);
  backend.run(stage, points.shape[0]);
  return std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kPoints, std::vector(dimension, 1)}, backend,
      most_rows);
}

Cloud::Sites detail::earliest_sites(const SiteSet& sites, Row limit, Backend& backend,
                                    Row most_rows) {
  const Row items = std::min(limit, sites.bound());
  const Candidates candidates(items, sites.dimension(), backend);
  backend.run(StageEarliest{candidates.staging(), sites.view(backend)}, items);
  return std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kGenerated, sites.stride()}, backend,
      most_rows);
}

std::int64_t generate_voxels(const VoxelGeneration& call, const Context& context) {
  const Checks checks("generate_voxels", context.device);
  const int dimension = check_grid(call, checks);
  check_tensors(call, dimension, checks);
  const auto backend = make_backend(context, checks.operation());
  const std::int64_t points = call.points.shape[0];
  const Cloud::Sites sites =
      sites_in_grid(call.points, {}, {call.low, call.voxel_size, call.grid}, *backend);

  const auto voxels =
      static_cast<Row>(std::min<std::int64_t>(sites->fetch_rows(*backend), call.voxels.shape[0]));
  const IndexMap links = link_candidates(*sites, voxels, *backend);
  const GroupedLinks members = CheckedLinks::grouped(links, *backend);
  const auto most_points = static_cast<Row>(call.voxels.shape[1]);
  backend->run(DescribeVoxels{.sites = sites->view(*backend).table.sites,
                              .members = members.targets,
                              .voxel_of = CheckedLinks::listed(links, *backend).targets.row_of,
                              .voxels = voxels,
                              .most_points = most_points,
                              .dimension = dimension,
                              .cells = as_matrix(call.cells),
                              .counts = as_matrix(call.counts),
                              .voxel_of_point = as_matrix(call.voxel_of_point)},
               points);
  const auto [voxel_stride, place_stride, channel_stride] = call.voxels.strides;
  backend->run(
      FillVoxels{.members = members,
                 .points = as_matrix(call.points),
                 .out = {call.voxels.data, call.voxels.dtype, place_stride, channel_stride},
                 .voxel_stride = voxel_stride,
                 .most_points = most_points,
                 .channels = call.points.shape[1],
                 .pads_with_mean = call.pads_with_mean},
      voxels * call.points.shape[1]);
  return voxels;
}

}  // namespace voxact
