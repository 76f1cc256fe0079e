// From the caller's points to a new cloud.
#include "voxact/voxelize.h"

#include <algorithm>
#include <cmath>

#include "core/copy_steps.h"
#include "maps/checked_links.h"
#include "maps/cloud.h"
#include "maps/site_steps.h"

namespace voxact {

using namespace detail;

struct detail::VoxelsFactory {
  static Voxels make(Cloud::Sites sites) { return Voxels(Cloud::found(std::move(sites))); }
};

namespace {

struct PointSource {
  const char* noun;
  std::int64_t count;
  ConstMatrix batch;
  ConstMatrix points;
  std::vector<double> voxel_size;
  std::vector<int> stride;
};

/// Reads a rejected row back, to say what is wrong with it.
[[noreturn]] void explain(const PointSource& source, std::int64_t row, const Checks& checks,
                          Backend& backend) {
  const auto read = [&](const ConstMatrix& matrix, int column) {
    return backend.fetch_element<double>(matrix, row, column);
  };
  std::vector<double> values;
  bool finite = true;
  bool fits = true;
  const auto note = [&](double value, double voxel_size) {
    const double cell = std::floor(value / voxel_size);
    values.push_back(value);
    finite &= std::isfinite(value);
    fits &= cell >= -0x1p31 && cell < 0x1p31;
  };
  if (source.batch.data != nullptr) note(read(source.batch, 0), 1);
  for (int axis = 0; axis < std::ssize(source.stride); ++axis) {
    note(read(source.points, axis), source.voxel_size[axis]);
  }
  const std::string subject = text(source.noun, " ", row, " is ", tuple_text(values));
  if (!finite) checks.fail(subject, ", which is not finite; drop such rows first");
  if (source.batch.data != nullptr && values[0] != std::floor(values[0])) {
    checks.fail(subject, ", whose batch index is not a whole number; is it the first column?");
  }
  if (!fits) {
    checks.fail(subject,
                ", whose voxel is outside the int32 range; shift the coordinates towards "
                "0 or use larger voxels");
  }
  checks.fail(subject, ", which is not a multiple of the stride ", tuple_text(source.stride));
}

void stage(const PointSource& source, const Staging& staging, Backend& backend) {
  const int dimension = static_cast<int>(source.stride.size());
  const auto is_int32 = [](const ConstMatrix& x) {
    return x.data != nullptr && x.dtype == DType::kInt32;
  };
  if (is_int32(source.batch) && is_int32(source.points) &&
      std::ranges::count(source.voxel_size, 1) == dimension &&
      std::ranges::count(source.stride, 1) == dimension) {
    return backend.run(StageIntegers{staging, source.batch, source.points, dimension},
                       source.count);
  }
  StagePoints step{.staging = staging,
                   .batch = source.batch,
                   .points = source.points,
                   .dimension = dimension,
                   .voxel_size = {1},
                   .stride = as_stride(source.stride)};
  std::ranges::copy(source.voxel_size, step.voxel_size.begin() + 1);
  backend.run(step, source.count);
}

Voxels insert(const PointSource& source, const Checks& checks, const Context& context) {
  if (source.count > kMaxRows) {
    checks.fail("got ", source.count, " ", source.noun, "s, but the limit is ", kMaxRows);
  }
  const int dimension = static_cast<int>(source.stride.size());
  const auto backend = make_backend(context, checks.operation());
  const Candidates candidates(source.count, dimension, *backend);
  stage(source, candidates.staging(), *backend);
  auto sites = std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kPoints, source.stride}, *backend);
  if (const auto row = sites->fetch_rejected(*backend)) explain(source, *row, checks, *backend);
  return VoxelsFactory::make(std::move(sites));
}

}  // namespace

std::int64_t Voxels::points() const { return map_.capacity(); }

void Voxels::copy_inverse(const TensorView& out, const Context& context) const {
  const Checks checks("copy_inverse", context.device);
  checks.on_device("the voxels", map_.device());
  checks.output("out", out, {points()}, "[points]");
  checks.integer("out", out);
  const auto backend = make_backend(context, checks.operation());
  const Row* const rows = Cloud::sites_of(map_)->candidate_rows(*backend).data();
  backend->run(CopyMatrices{.from = {rows, DType::kInt32, 1}, .to = as_matrix(out)}, points());
}

CoordinateMap Voxels::all_rows(const Context& context) const {
  Checks("all_rows", context.device).on_device("the voxels", map_.device());
  if (map_.fetch_rows(context) == points()) return map_;
  Cloud& cloud = Cloud::of(map_);
  return cloud.handle(cloud.derived({Cloud::kAllRows, map_.identity()}, [&] {
    return Cloud::sites_of(map_)->all_rows(nullptr, *make_backend(context, "all_rows"));
  }));
}

IndexMap Voxels::links(const Context& context) const {
  Checks("links", context.device).on_device("the voxels", map_.device());
  const auto backend = make_backend(context, "links");
  const SiteSet& sites = *Cloud::sites_of(map_);
  return CheckedLinks::verify({.count = sites.capacity(),
                               .sources = {sites.capacity()},
                               .targets = {sites.bound(), sites.candidate_rows(*backend)}},
                              *backend);
}

Voxels insert_coordinates(const ConstTensorView& coordinates, const PerAxis<int>& stride,
                          const Context& context) {
  const Checks checks("coordinates", context.device);
  checks.tensor("the coordinates", coordinates, 2, "[rows, 1 + dimension], batch index first");
  checks.dimension(coordinates.shape[1] - 1);
  const int dimension = static_cast<int>(coordinates.shape[1]) - 1;
  const ConstMatrix all = as_matrix(coordinates);
  ConstMatrix spatial = all;
  if (coordinates.shape[0] > 0) spatial.data = all.address(0, 1);
  return insert({.noun = "row",
                 .count = coordinates.shape[0],
                 .batch = all,
                 .points = spatial,
                 .voxel_size = std::vector<double>(dimension, 1),
                 .stride = checks.per_axis("the stride", stride, dimension)},
                checks, context);
}

Voxels voxelize(const ConstTensorView& points, const VoxelGrid& grid, const Context& context) {
  const Checks checks("voxelize", context.device);
  checks.tensor("the points", points, 2, "[points, dimension]");
  checks.dimension(points.shape[1]);
  const int dimension = static_cast<int>(points.shape[1]);
  const std::vector<double> size = checks.per_axis("the voxel size", grid.voxel_size, dimension);
  for (const double length : size) {
    if (std::isinf(length)) checks.fail("the voxel size must be finite, but is ", tuple_text(size));
  }
  if (grid.batch) {
    checks.shaped("the batch indices", *grid.batch, {points.shape[0]}, "[points]");
    checks.integer("the batch indices", *grid.batch);
  }
  return insert({.noun = "point",
                 .count = points.shape[0],
                 .batch = grid.batch ? as_matrix(*grid.batch) : ConstMatrix{},
                 .points = as_matrix(points),
                 .voxel_size = size,
                 .stride = std::vector<int>(dimension, 1)},
                checks, context);
}

}  // namespace voxact
