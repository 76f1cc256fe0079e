// Operators that make index maps, and read them back.
#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

/// A new id, then the links, the source rows and the target rows.
Ints describe(const IndexMap& map) {
  return {hold(map), map.links(), map.source_rows(), map.target_rows()};
}

/// The links' description, then the coordinates'.
Ints describe(const Related& related) {
  Ints description = describe(related.links);
  const Ints rest = binding::describe(related.map);
  description.insert(description.end(), rest.begin(), rest.end());
  return description;
}

Ints import_links(const std::optional<Tensor>& sources, std::int64_t source_rows,
                  const std::optional<Tensor>& targets, std::int64_t target_rows,
                  const std::optional<Tensor>& lengths) {
  const Links links{{source_rows, read(sources, "the source index")},
                    {target_rows, read(targets, "the target index"), read(lengths, "the lengths")}};
  for (const auto& given : {links.sources.index, links.targets.index, links.targets.lengths}) {
    if (given) return describe(index_map(links, context_on(given->device)));
  }
  throw InvalidArgument("index_map: give a source index, a target index or lengths");
}

Ints reverse_links(std::int64_t id) { return describe(find<IndexMap>(id).reversed()); }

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

Ints voxel_links(std::int64_t id) {
  const auto voxels = find<Voxels>(id);
  return describe(voxels.links(context_on(voxels.map().device())));
}

Ints prune_rows(std::int64_t id, const Tensor& keep) {
  const auto map = find<CoordinateMap>(id);
  return describe(prune(map, read(keep, "the mask"), context_on(map.device())));
}

Ints unite_rows(const Ints& ids) {
  std::vector<CoordinateMap> maps;
  for (const std::int64_t id : ids) maps.push_back(find<CoordinateMap>(id));
  return describe(unite(maps, context_on(maps.empty() ? Device::cpu() : maps[0].device())));
}

Ints group_samples(const Tensor& points) {
  const ConstTensorView view = read(points, "the points tensor");
  return describe(group_by_sample(view, context_on(view.device)));
}

Ints locate_points(std::int64_t id, const Tensor& points, std::int64_t match) {
  const auto map = find<CoordinateMap>(id);
  return describe(locate(map, read(points, "the points tensor"), enumerator(match, Match::kCorners),
                         context_on(map.device())));
}

Ints place_rows(std::int64_t id, const Ints& shape, const Ints& origin, const Ints& spacing) {
  const auto map = find<CoordinateMap>(id);
  return describe(
      place_in_grid(map, {shape, narrowed(origin), narrowed(spacing)}, context_on(map.device())));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "index_map(Tensor? sources, int source_rows, Tensor? targets, int target_rows, Tensor? "
      "lengths) -> int[]");
  library.def("reverse_links(int links) -> int[]");
  library.def("copy_sources(int links, Tensor(a!) out) -> ()");
  library.def("copy_weights(int links, Tensor(a!) out) -> ()");
  library.def("copy_by_target(int links, Tensor(a!) starts, Tensor(b!) sources) -> ()");
  library.def("voxel_links(int voxels) -> int[]");
  library.def("prune(int map, Tensor keep) -> int[]");
  library.def("unite(int[] maps) -> int[]");
  library.def("group_by_sample(Tensor points) -> int[]");
  library.def("locate(int map, Tensor points, int match) -> int[]");
  library.def("place_in_grid(int map, int[] shape, int[] origin, int[] spacing) -> int[]");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("index_map", kOperator<import_links>);
  library.impl("reverse_links", kOperator<reverse_links>);
  library.impl("copy_sources", kOperator<copy_sources>);
  library.impl("copy_weights", kOperator<copy_weights>);
  library.impl("copy_by_target", kOperator<copy_by_target>);
  library.impl("voxel_links", kOperator<voxel_links>);
  library.impl("prune", kOperator<prune_rows>);
  library.impl("unite", kOperator<unite_rows>);
  library.impl("group_by_sample", kOperator<group_samples>);
  library.impl("locate", kOperator<locate_points>);
  library.impl("place_in_grid", kOperator<place_rows>);
}

}  // namespace voxact::binding
