#include "runtime/tiling/reach.h"

#include <algorithm>
#include <numeric>

#include "maps/window.h"
#include "runtime/tiling/box.h"

namespace voxact::detail {
namespace {

/// Past this, every cloud that a move or a cut could help is out of range after it too.
constexpr std::int64_t kLongestPeriod = std::int64_t{1} << 31;
constexpr std::int64_t kMostTicks = 1 << 20;

bool is_any(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return node.is(name); });
}

bool is_window(const Node& node) { return is_any(node, {"conv", "pool"}); }
bool is_link(const Node& node) { return is_any(node, {"gather", "scatter"}); }

/// Whether it reads all of a sample.
bool is_global(const Node& node) {
  return is_any(node, {"samples", "instance_norm"}) ||
         (is_link(node) && node.match == Match::kSample);
}

bool is_known(const Node& node) {
  return node.by_row || is_window(node) || is_link(node) || is_global(node) ||
         is_any(node, {"points", "input", "voxelize", "corners", "after", "all_rows", "crop",
                       "rescale", "union", "select", "take", "coordinates", "by_batch"});
}

std::string describe(const Graph& graph, int index) {
  const Node& node = graph.nodes[index];
  std::string_view name = node.is("top") ? "top-k selection" : node.name;
  if (is_global(node) && !node.is("instance_norm")) name = "global pooling";
  if (is_any(node, {"whole", "batches", "reduce", "spread"})) name = "reduction across rows";
  return text("its ", name, " (node ", index, ")");
}

/// A stretch of one axis, from `low` up to `high`.
struct Span {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;

  [[nodiscard]] bool is_empty() const { return low >= high; }
};

/// One axis of a graph. Lengths are in ticks, which are small enough that a unit of every node's
/// coordinates is a whole number of them, whatever the graph rescales.
class Axis {
 public:
  Axis(const Graph& graph, int axis)
      : graph_(graph), nodes_(graph.nodes), axis_(axis), units_(nodes_.size(), 1) {
    for (int index = 1; index < std::ssize(nodes_); ++index) {
      if (!is_known(nodes_[index])) block(index);
      find_unit(index);
    }
    for (int index = 1; index < std::ssize(nodes_); ++index) {
      if (!has_cells(index)) continue;
      const std::int64_t cell = units_[index] * nodes_[index].stride[axis];
      const std::int64_t own = std::min(cell / std::gcd(cell, units_[0]), kLongestPeriod);
      period_ = std::min(std::lcm(period_, own), kLongestPeriod);
      if (period_ == kLongestPeriod) block(index);
    }
  }

  /// Follows the points of one period back from the first output, through the rows that each node
  /// needs of its inputs. Both a row's features and whether the row exists must be right.
  AxisReach reach() {
    const double period = static_cast<double>(period_) * voxel();
    needs_.assign(nodes_.size(), {});
    need(graph_.outputs[0], {0, period});
    for (int index = static_cast<int>(nodes_.size()) - 1; index > 0; --index) {
      if (!needs_[index].is_empty() && obstacle_ < 0) follow(index);
    }
    AxisReach found{.alignment = period_, .size = declared_size()};
    if (obstacle_ >= 0) return found;
    const auto voxels = [&](double ticks) {
      return static_cast<std::int64_t>(std::clamp(std::ceil(ticks / voxel()), 0.0, 0x1p32));
    };
    found.below = voxels(-needs_[0].low);
    found.above = voxels(needs_[0].high - period);
    return found;
  }

  /// A node that has no finite reach, or -1.
  [[nodiscard]] int obstacle() const { return obstacle_; }

 private:
  void block(int index) { obstacle_ = obstacle_ < 0 ? index : obstacle_; }

  [[nodiscard]] bool has_cells(int index) const {
    return !nodes_[index].is_features() && std::ssize(nodes_[index].stride) > axis_;
  }
  [[nodiscard]] double voxel() const { return static_cast<double>(units_[0]); }
  /// The side of a cell. The points' cell is the voxel.
  [[nodiscard]] double cell(int rows) const {
    return has_cells(rows) ? static_cast<double>(units_[rows] * nodes_[rows].stride[axis_])
                           : voxel();
  }

  void find_unit(int index) {
    const Node& node = nodes_[index];
    units_[index] = units_[node.is_features()    ? node.coordinates
                           : node.inputs.empty() ? 0
                                                 : node.inputs[0]];
    if (!node.is("rescale") || !has_cells(index)) return;
    // It keeps each cell where it is, and counts it in other units.
    const std::int64_t side = units_[index] * nodes_[node.inputs[0]].stride[axis_];
    const std::int64_t common = std::gcd<std::int64_t>(side, node.stride[axis_]);
    const std::int64_t finer = node.stride[axis_] / common;
    if (std::max(std::ranges::max(units_) * finer, side / common) > kMostTicks) return block(index);
    for (std::int64_t& unit : std::span(units_).first(index)) unit *= finer;
    units_[index] = side / common;
  }

  void need(int index, Span span) {
    if (span.is_empty()) return;
    needs_[index] = {std::min(needs_[index].low, span.low),
                     std::max(needs_[index].high, span.high)};
  }

  /// The whole cells that `span` touches.
  [[nodiscard]] Span touched(int rows, Span span) const {
    return {floor_to(span.low, cell(rows)), ceil_to(span.high, cell(rows))};
  }

  /// The cells whose rows lie in `span`. A site lies at its cell's low corner.
  [[nodiscard]] Span lying_in(int rows, Span span) const {
    return {ceil_to(span.low, cell(rows)), ceil_to(span.high, cell(rows))};
  }

  /// Where the rows of `cells` lie. Points lie anywhere in their voxels.
  [[nodiscard]] Span positions(int rows, Span cells) const {
    return {cells.low, has_cells(rows) ? cells.high - cell(rows) + 1 : cells.high};
  }

  [[nodiscard]] Window window(const Node& node, int from) const {
    return {node.kernel, nodes_[from].stride, Checks("label", Device::cpu())};
  }

  /// The least and the greatest of an input's coordinate less an output's.
  [[nodiscard]] std::pair<double, double> deltas(const Window& window) const {
    std::vector<double> all;
    if (const std::optional<Lattice>& lattice = window.lattice) {
      for (const int at : {0, lattice->size[axis_ + 1] - 1})
        all.push_back(static_cast<double>(lattice->delta(axis_ + 1, at)));
    }
    for (std::size_t at = axis_; at < window.deltas.size(); at += window.dimension())
      all.push_back(window.deltas[at]);
    const auto [least, most] = std::ranges::minmax(all);
    return {least, most};
  }

  /// The cells of `from` that the kernel of `node` reads for `cells` of `onto`.
  [[nodiscard]] Span read_by(const Node& node, int from, int onto, Span cells) const {
    const auto [least, most] = deltas(window(node, from));
    const auto unit = static_cast<double>(units_[from]);
    const Span outputs = positions(onto, cells);
    return lying_in(from, {outputs.low + least * unit, outputs.high + most * unit});
  }

  /// The rows that have a link to `cells` of `sites`.
  [[nodiscard]] Span linked_to(int rows, int sites, Span cells, bool corners) const {
    return lying_in(rows, {cells.low - (corners ? cell(sites) : 0), cells.high});
  }

  void follow(int index) {
    const Node& node = nodes_[index];
    if (is_global(node)) return block(index);
    if (is_window(node) || is_link(node)) return follow_move(index);
    if (node.is_features()) need(node.coordinates, needs_[index]);
    const auto differs = [&](int input) { return units_[input] != units_[index]; };
    if (is_any(node, {"union", "take"}) && std::ranges::any_of(node.inputs, differs))
      return block(index);
    if (node.is_features() || !is_any(node, {"voxelize", "corners", "after"})) {
      for (const int input : node.inputs) need(input, needs_[index]);
      return;
    }
    const int source = node.inputs[0];
    const Span cells = touched(index, needs_[index]);
    need(source, node.is("after") && node.kernel.generative
                     ? read_by(node, source, index, cells)
                     : linked_to(source, index, cells, node.is("corners")));
  }

  void follow_move(int index) {
    const Node& node = nodes_[index];
    const int from = node.inputs[1];
    const int onto = node.inputs[2];
    // Between grids of different scales, a row reads ever further from itself.
    if (units_[from] != units_[onto]) return block(index);
    // These follow the order of rows, and a union may order its inputs by their sizes in the scene.
    if (is_link(node) || node.along_links) {
      if (const int joined = union_behind(node.is("gather") ? onto : from); joined >= 0)
        return block(joined);
    }
    const Span written = touched(onto, needs_[index]);
    const bool corners = node.match == Match::kCorners;
    Span read;
    if (is_window(node)) {
      read = read_by(node, from, onto, written);
    } else if (node.is("scatter")) {
      read = linked_to(from, onto, written, corners);
    } else {
      read = touched(from, positions(onto, written));
      if (corners) read.high += cell(from);
      // It may go to only the first or the last of a site's rows, which depends on all of them.
      need(onto, linked_to(onto, from, read, corners));
    }
    need(onto, written);
    need(from, read);
    need(node.inputs[0], read);
  }

  /// The union that `rows` derive from, or -1.
  [[nodiscard]] int union_behind(int rows) const {
    while (!nodes_[rows].is("union") && !nodes_[rows].inputs.empty()) rows = nodes_[rows].inputs[0];
    return nodes_[rows].is("union") ? rows : -1;
  }

  [[nodiscard]] bool is_input_grid(int rows) const {
    while (is_any(nodes_[rows], {"all_rows", "rescale"})) rows = nodes_[rows].inputs[0];
    return nodes_[rows].is("voxelize") && nodes_[rows].inputs[0] == 0;
  }

  /// SparseConvNet's input layer states its size. spconv's is in the bounds of its first layers:
  /// it is the largest that gives those bounds, since any smaller one records the same graph.
  [[nodiscard]] std::optional<std::int64_t> declared_size() const {
    double stated = HUGE_VAL;
    double implied = HUGE_VAL;
    for (int index = 1; index < std::ssize(nodes_); ++index) {
      const Node& node = nodes_[index];
      if (node.is("voxelize") && std::ssize(node.size) > axis_)
        stated = std::min(stated, node.size[axis_] * cell(index));
      const bool keeps_rows = is_window(node) && node.inputs[1] == node.inputs[2];
      if (!(keeps_rows || node.is("after")) || node.kernel.bounds.empty()) continue;
      const int from = node.inputs[keeps_rows ? 1 : 0];
      if (!is_input_grid(from)) continue;
      const Window own = window(node, from);
      const auto [least, most] = deltas(own);
      const auto unit = static_cast<double>(units_[from]);
      double end = static_cast<double>(own.bounds.last[axis_ + 1] + 1) * unit;
      if (!keeps_rows) end += (least + most) * unit;
      if (!keeps_rows && node.kernel.transposed)
        end = floor_to(end - cell(index), cell(from)) + cell(from);
      implied = std::min(implied, end);
    }
    const double size = stated < HUGE_VAL ? stated : implied;
    if (size == HUGE_VAL) return std::nullopt;
    return static_cast<std::int64_t>(std::clamp(size / voxel(), 1.0, 0x1p31));
  }

  const Graph& graph_;
  const std::vector<Node>& nodes_;
  int axis_;
  std::vector<std::int64_t> units_;  ///< By node: the ticks in one unit of its coordinates.
  std::int64_t period_ = 1;          ///< In voxels: a whole number of cells on every level.
  std::vector<Span> needs_;
  int obstacle_ = -1;
};

}  // namespace

Reach reach_of(const Graph& graph) {
  Reach reach;
  for (int index = 0; index < graph.info.dimension; ++index) {
    Axis axis(graph, index);
    reach.axes.push_back(axis.reach());
    if (axis.obstacle() >= 0) reach.obstacle = describe(graph, axis.obstacle());
  }
  return reach;
}

void remove_upper_edge(Graph& graph, int axis) {
  for (Node& node : graph.nodes) {
    for (std::vector<int>* sizes : {&node.size, &node.kernel.bounds}) {
      if (sizes->empty()) continue;
      sizes->resize(graph.info.dimension, sizes->front());
      (*sizes)[axis] = INT32_MAX;
    }
  }
}

}  // namespace voxact::detail
