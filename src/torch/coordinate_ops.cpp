// Operators for voxels and coordinate maps.
#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

/// Both operators have waited for the verdict on the points, so the count costs nothing.
Ints hold_voxels(const Voxels& voxels, std::int64_t id, std::int64_t map, const Context& context) {
  hold(id, voxels);
  return describe(map, voxels.map(), voxels.map().fetch_rows(context));
}

Ints insert(const Tensor& coordinates, const Ints& stride, std::int64_t id, std::int64_t map) {
  const ConstTensorView view = read(coordinates, "the coordinates tensor");
  const Context context = context_on(view.device);
  return hold_voxels(insert_coordinates(view, narrowed(stride), context), id, map, context);
}

Ints voxelize_points(const Tensor& points, const std::optional<Tensor>& batch,
                     const std::vector<double>& voxel_size, std::int64_t id, std::int64_t map) {
  const ConstTensorView view = read(points, "the points tensor");
  const Context context = context_on(view.device);
  return hold_voxels(voxelize(view, {voxel_size, read(batch, "batch")}, context), id, map, context);
}

void copy_inverse(std::int64_t id, const Tensor& out) {
  const auto voxels = find<Voxels>(id);
  voxels.copy_inverse(write(out, "out"), context_on(voxels.map().device()));
}

void reduce_points(std::int64_t id, const Tensor& features, std::int64_t reduction,
                   const Tensor& out) {
  const auto voxels = find<Voxels>(id);
  voxels.reduce(read(features, "the features tensor"), enumerator(reduction, Reduction::kMax),
                write(out, "out"), context_on(voxels.map().device()));
}

Ints all_rows(std::int64_t id, std::int64_t map) {
  const auto voxels = find<Voxels>(id);
  return describe(map, voxels.all_rows(context_on(voxels.map().device())), voxels.points());
}

std::int64_t generate(const Tensor& points, const std::vector<double>& low,
                      const std::vector<double>& voxel_size, const Ints& grid, bool pads_with_mean,
                      const Tensor& voxels, const Tensor& cells, const Tensor& counts,
                      const Tensor& voxel_of_point) {
  const ConstTensorView view = read(points, "the points tensor");
  return generate_voxels({.points = view,
                          .low = {low.begin(), low.end()},
                          .voxel_size = {voxel_size.begin(), voxel_size.end()},
                          .grid = narrowed(grid),
                          .pads_with_mean = pads_with_mean,
                          .voxels = write(voxels, "voxels"),
                          .cells = write(cells, "cells"),
                          .counts = write(counts, "counts"),
                          .voxel_of_point = write(voxel_of_point, "voxel_of_point")},
                         context_on(view.device));
}

std::int64_t fetch_rows(std::int64_t id) {
  const auto map = find<CoordinateMap>(id);
  return map.fetch_rows(context_on(map.device()));
}

void copy_coordinates(std::int64_t id, const Tensor& out) {
  const auto map = find<CoordinateMap>(id);
  map.copy_coordinates(write(out, "out"), context_on(map.device()));
}

Ints outputs_of(std::int64_t id, const Ints& shape, std::int64_t output) {
  const auto map = find<CoordinateMap>(id);
  return describe(output, output_coordinates(map, decode_shape(shape), context_on(map.device())));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "insert(Tensor coordinates, int[] stride, int new_voxels, int new_coordinates) -> int[]");
  library.def(
      "voxelize(Tensor points, Tensor? batch, float[] voxel_size, int new_voxels, int "
      "new_coordinates) -> int[]");
  library.def("copy_inverse(int voxels, Tensor(a!) out) -> ()");
  library.def("reduce_points(int voxels, Tensor features, int reduction, Tensor(a!) out) -> ()");
  library.def("all_rows(int voxels, int new_coordinates) -> int[]");
  library.def(
      "generate_voxels(Tensor points, float[] low, float[] voxel_size, int[] grid, bool "
      "pads_with_mean, Tensor(a!) voxels, Tensor(b!) cells, Tensor(c!) counts, Tensor(d!) "
      "voxel_of_point) -> int");
  library.def("fetch_rows(int map) -> int");
  library.def("copy_coordinates(int map, Tensor(a!) out) -> ()");
  library.def("output_coordinates(int map, int[] shape, int new_coordinates) -> int[]");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("insert", kOperator<insert>);
  library.impl("voxelize", kOperator<voxelize_points>);
  library.impl("copy_inverse", kOperator<copy_inverse>);
  library.impl("reduce_points", kOperator<reduce_points>);
  library.impl("all_rows", kOperator<all_rows>);
  library.impl("generate_voxels", kOperator<generate>);
  library.impl("fetch_rows", kOperator<fetch_rows>);
  library.impl("copy_coordinates", kOperator<copy_coordinates>);
  library.impl("output_coordinates", kOperator<outputs_of>);
}

}  // namespace voxact::binding
