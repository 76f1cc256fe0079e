// Operators that make index maps, and read them back.
#include <tuple>

#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

using Descriptions = std::tuple<Ints, Ints>;

/// Holds `map`, and returns its links, source rows and target rows.
Ints describe(std::int64_t id, const IndexMap& map) {
  hold(id, map);
  return {map.links(), map.source_rows(), map.target_rows()};
}

Descriptions describe(std::int64_t coordinates, std::int64_t index_map, const Related& related) {
  return {binding::describe(coordinates, related.map), describe(index_map, related.links)};
}

Ints import_links(const std::optional<Tensor>& sources, std::int64_t source_rows,
                  const std::optional<Tensor>& targets, std::int64_t target_rows,
                  const std::optional<Tensor>& lengths, std::int64_t made) {
  const Links links{{source_rows, read(sources, "the source index")},
                    {target_rows, read(targets, "the target index"), read(lengths, "the lengths")}};
  for (const auto& given : {links.sources.index, links.targets.index, links.targets.lengths}) {
    if (given) return describe(made, index_map(links, context_on(given->device)));
  }
  throw InvalidArgument("index_map: give a source index, a target index or lengths");
}

Ints reverse_index_map(std::int64_t id, std::int64_t made) {
  return describe(made, find<IndexMap>(id).reversed());
}

void copy_sources(std::int64_t id, const Tensor& out) {
  const auto map = find<IndexMap>(id);
  map.copy_sources(write(out, "out"), context_on(map.device()));
}

void copy_weights(std::int64_t id, const Tensor& out) {
  const auto map = find<IndexMap>(id);
  map.copy_weights(write(out, "out"), context_on(map.device()));
}

void copy_by_target(std::int64_t id, const Tensor& starts, const Tensor& sources) {
  const auto map = find<IndexMap>(id);
  map.copy_by_target(write(starts, "starts"), write(sources, "sources"), context_on(map.device()));
}

Ints voxel_index_map(std::int64_t id, std::int64_t made) {
  const auto voxels = find<Voxels>(id);
  return describe(made, voxels.links(context_on(voxels.map().device())));
}

Descriptions prune_rows(std::int64_t id, const Tensor& keep, std::int64_t rows, std::int64_t made) {
  const auto map = find<CoordinateMap>(id);
  return describe(rows, made, prune(map, read(keep, "the mask"), context_on(map.device())));
}

Descriptions unite_rows(const Ints& ids, std::int64_t rows, std::int64_t made) {
  std::vector<CoordinateMap> maps;
  for (const std::int64_t id : ids) maps.push_back(find<CoordinateMap>(id));
  return describe(rows, made,
                  unite(maps, context_on(maps.empty() ? Device::cpu() : maps[0].device())));
}

Descriptions group_samples(const Tensor& points, std::int64_t rows, std::int64_t made) {
  const ConstTensorView view = read(points, "the points tensor");
  return describe(rows, made, group_by_sample(view, context_on(view.device)));
}

Ints locate_points(std::int64_t id, const Tensor& points, std::int64_t match, std::int64_t made) {
  const auto map = find<CoordinateMap>(id);
  return describe(made, locate(map, read(points, "the points tensor"),
                               enumerator(match, Match::kCorners), context_on(map.device())));
}

Ints place_rows(std::int64_t id, const Ints& shape, const Ints& origin, const Ints& spacing,
                std::int64_t made) {
  const auto map = find<CoordinateMap>(id);
  return describe(made, place_in_grid(map, {shape, narrowed(origin), narrowed(spacing)},
                                      context_on(map.device())));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "index_map(Tensor? sources, int source_rows, Tensor? targets, int target_rows, Tensor? "
      "lengths, int new_index_map) -> int[]");
  library.def("reverse_index_map(int map, int new_index_map) -> int[]");
  library.def("copy_sources(int map, Tensor(a!) out) -> ()");
  library.def("copy_weights(int map, Tensor(a!) out) -> ()");
  library.def("copy_by_target(int map, Tensor(a!) starts, Tensor(b!) sources) -> ()");
  library.def("voxel_index_map(int voxels, int new_index_map) -> int[]");
  library.def(
      "prune(int map, Tensor keep, int new_coordinates, int new_index_map) -> (int[], int[])");
  library.def("unite(int[] maps, int new_coordinates, int new_index_map) -> (int[], int[])");
  library.def(
      "group_by_sample(Tensor points, int new_coordinates, int new_index_map) -> (int[], int[])");
  library.def("locate(int map, Tensor points, int match, int new_index_map) -> int[]");
  library.def(
      "place_in_grid(int map, int[] shape, int[] origin, int[] spacing, int new_index_map) -> "
      "int[]");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("index_map", kOperator<import_links>);
  library.impl("reverse_index_map", kOperator<reverse_index_map>);
  library.impl("copy_sources", kOperator<copy_sources>);
  library.impl("copy_weights", kOperator<copy_weights>);
  library.impl("copy_by_target", kOperator<copy_by_target>);
  library.impl("voxel_index_map", kOperator<voxel_index_map>);
  library.impl("prune", kOperator<prune_rows>);
  library.impl("unite", kOperator<unite_rows>);
  library.impl("group_by_sample", kOperator<group_samples>);
  library.impl("locate", kOperator<locate_points>);
  library.impl("place_in_grid", kOperator<place_rows>);
}

}  // namespace voxact::binding
