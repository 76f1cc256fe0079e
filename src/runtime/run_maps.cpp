#include "runtime/run_maps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/checks.h"
#include "voxact/voxelize.h"

namespace voxact::detail {
namespace {

double cell_of(double coordinate, int stride) { return std::floor(coordinate / stride) * stride; }

/// Whether a row (batch, x, y, ...) lies in the node's box.
bool is_inside(const ConstMatrix& coordinates, std::int64_t row, const Node& node) {
  for (int axis = 0; axis < std::ssize(node.size); ++axis) {
    const double cell = coordinates.load<double>(row, 1 + axis) / node.stride[axis];
    if (!(cell >= 0 && cell < node.size[axis])) return false;
  }
  return true;
}

template <class T>
TensorView list_of(const Buffer<T>& list) {
  return make_view(list.data(), {list.size()});
}

}  // namespace

RunMaps::RunMaps(const Graph& graph, const ConstTensorView& points, Backend& backend)
    : graph_(graph), points_(points), backend_(backend), width_(1 + graph.info.dimension) {
  for (int index = 1; index < std::ssize(graph.nodes); ++index) {
    if (!graph.nodes[index].is_features()) sites_.emplace(index, build(graph.nodes[index]));
  }
}

std::int64_t RunMaps::rows(int node) const {
  return node == 0 ? points_.shape[0] : sites(node).fetch_rows(backend_.context());
}

const CoordinateMap& RunMaps::any_sites(int node) {
  if (!sites_.contains(node)) {
    const auto line = backend_.allocate<int>(2 * rows(node));
    std::iota(line.data(), line.data() + line.size(), 0);
    sites_.emplace(
        node,
        insert_coordinates(make_view(line.data(), {rows(node), 2}), 1, backend_.context()).map());
  }
  return sites(node);
}

ConstTensorView RunMaps::coordinates(int node) {
  if (node == 0) return points_;
  if (!coordinates_.contains(node)) {
    const OwnedTensor copy = new_tensor(DType::kInt32, {rows(node), width_}, backend_);
    sites(node).copy_coordinates(copy.view, backend_.context());
    coordinates_.emplace(node, copy);
  }
  return coordinates_.at(node).view;
}

const IndexMap& RunMaps::links(int from, int onto, Match match, Combine combine) {
  const bool single = combine == Combine::kFirst || combine == Combine::kLast;
  const std::tuple key{from, onto, match, single ? combine : Combine::kSum};
  if (!links_.contains(key)) {
    links_.emplace(key, single ? one_link_each(links(from, onto, match), combine == Combine::kLast)
                               : locate(sites(from), coordinates(onto), match, backend_.context()));
  }
  return links_.at(key);
}

const IndexMap& RunMaps::samples(int node) {
  if (!samples_.contains(node))
    samples_.emplace(node, group_by_sample(coordinates(node), backend_.context()).links);
  return samples_.at(node);
}

CoordinateMap RunMaps::build(const Node& node) {
  switch (node.op) {
    case Op::kVoxelize: return voxelize(node);
    case Op::kCorners: return corners(node);
    case Op::kSamples: return group_by_sample(points_, backend_.context()).map;
    case Op::kAfter:
      return output_coordinates(sites(node.inputs[0]), node.kernel, backend_.context());
    case Op::kCrop: return crop(node);
    default: return rescale(node);
  }
}

template <class Change>
Buffer<double> RunMaps::changed(int node, const Change& change) {
  const ConstMatrix given = as_matrix(coordinates(node));
  const auto result = backend_.allocate<double>(rows(node) * width_);
  for (std::int64_t at = 0; at < result.size(); ++at) {
    const auto lane = static_cast<int>(at % width_);
    const auto value = given.load<double>(at / width_, lane);
    result.data()[at] = lane == 0 ? value : change(value, lane - 1);
  }
  return result;
}

CoordinateMap RunMaps::insert(const Buffer<double>& coordinates, const std::vector<int>& stride) {
  const auto view = make_view(coordinates.data(), {coordinates.size() / width_, width_});
  return insert_coordinates(view, stride, backend_.context()).map();
}

CoordinateMap RunMaps::voxelize(const Node& node) {
  const int source = node.inputs[0];
  const ConstTensorView given = coordinates(source);
  for (std::int64_t row = 0; !node.size.empty() && row < given.shape[0]; ++row) {
    if (!is_inside(as_matrix(given), row, node)) {
      throw InvalidArgument(text("run: point ", row,
                                 " is outside the model's spatial size, which is from 0 to ",
                                 tuple_text(node.size)));
    }
  }
  if (std::ranges::max(node.stride) == 1)
    return insert_coordinates(given, 1, backend_.context()).map();
  return insert(changed(source, [&](double x, int axis) { return cell_of(x, node.stride[axis]); }),
                node.stride);
}

CoordinateMap RunMaps::corners(const Node& node) {
  const auto cells =
      changed(node.inputs[0], [&](double x, int axis) { return cell_of(x, node.stride[axis]); });
  const int count = 1 << (width_ - 1);
  const auto all = backend_.allocate<double>(cells.size() * count);
  double* next = all.data();
  for (std::int64_t first = 0; first < cells.size(); first += width_) {
    for (int corner = 0; corner < count; ++corner) {
      for (int lane = 0; lane < width_; ++lane) {
        const bool above = (corner >> (width_ - 1 - lane) & 1) != 0;
        *next++ = cells.data()[first + lane] + (above ? node.stride[lane - 1] : 0);
      }
    }
  }
  return insert(all, node.stride);
}

CoordinateMap RunMaps::crop(const Node& node) {
  const ConstTensorView given = coordinates(node.inputs[0]);
  const auto keep = backend_.allocate<int>(given.shape[0]);
  for (std::int64_t row = 0; row < keep.size(); ++row)
    keep.data()[row] = static_cast<int>(is_inside(as_matrix(given), row, node));
  return prune(sites(node.inputs[0]), list_of(keep), backend_.context()).map;
}

CoordinateMap RunMaps::rescale(const Node& node) {
  const std::vector<int>& before = graph_.nodes[node.inputs[0]].stride;
  return insert(changed(node.inputs[0],
                        [&](double x, int axis) { return x / before[axis] * node.stride[axis]; }),
                node.stride);
}

IndexMap RunMaps::one_link_each(const IndexMap& all, bool last) {
  const auto starts = backend_.allocate<int>(all.source_rows() + 1);
  const auto members = backend_.allocate<int>(all.links());
  all.reversed().copy_by_target(list_of(starts), list_of(members), backend_.context());
  const auto sources = backend_.allocate<int>(all.source_rows());
  const auto targets = backend_.allocate<int>(all.source_rows());
  std::int64_t kept = 0;
  for (int site = 0; site < all.source_rows(); ++site) {
    const int* const start = starts.data() + site;
    if (start[0] == start[1]) continue;
    sources.data()[kept] = site;
    targets.data()[kept++] = members.data()[last ? start[1] - 1 : start[0]];
  }
  return index_map({{all.source_rows(), make_view(sources.data(), {kept})},
                    {all.target_rows(), make_view(targets.data(), {kept})}},
                   backend_.context());
}

}  // namespace voxact::detail
