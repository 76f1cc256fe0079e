// Dense grids: a row for every cell, features written to cells, and moves among cells.
#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <ranges>

#include "core/capture.h"
#include "ops/grid.h"
#include "runtime/backward.h"
#include "runtime/node_reader.h"
#include "runtime/operation.h"
#include "runtime/run.h"
#include "voxact/pool.h"

namespace voxact::detail {
namespace {

constexpr auto kMostCells = static_cast<int>(kMaxRows);

/// The product of `lengths`, or -1 if that is more than any grid's elements.
std::int64_t product_of(const auto& lengths) {
  constexpr std::int64_t kMostElements = kMaxRows * kMaxChannels;
  std::int64_t product = 1;
  for (const std::int64_t length : lengths) {
    if (length > kMostElements / product) return -1;
    product *= length;
  }
  return product;
}

std::vector<int> read_size(const Json& entry) {
  std::vector<int> size = entry["size"].wholes(1, kMostCells);
  if (size.empty() || std::ssize(size) > kMaxDimension)
    entry["size"].fail("needs 1 to ", kMaxDimension, " axes");
  if (const std::int64_t cells = product_of(size); cells < 0 || cells > kMaxRows)
    entry["size"].fail("has more cells than the limit of ", kMaxRows);
  return size;
}

std::optional<int> read_samples(const Json& entry) {
  if (!entry.has("samples")) return std::nullopt;
  return entry["samples"].whole(1, kMostCells);
}

const Node& grid_input(const NodeReader& reader, std::size_t at) {
  if (!reader.input(at).is("grid")) reader.entry().fail("needs a grid as its input ", at);
  return reader.input(at);
}

class FullGrid final : public Operation {
 public:
  explicit FullGrid(NodeReader& reader) {
    reader.expect("");
    Node& node = reader.node();
    node.size = read_size(reader.entry());
    node.samples = read_samples(reader.entry());
    reader.make_rows(std::vector(node.size.size(), 1));
    node.constant = true;
    node.rescaled = true;
  }

  Cloud::Sites build(const Node& node, Run& run, Row /*most_rows*/,
                     Backend& backend) const override {
    return grid_sites(node.samples.value_or(run.samples()), node.size, run.checks(), backend);
  }
};

/// Moves features between sites and the cells that they lie in.
class OnCells : public Operation {
 protected:
  /// Reads all of the layout but its order.
  void place(const NodeReader& reader, std::vector<int> size, std::optional<int> samples) {
    const auto axes = static_cast<int>(size.size());
    samples_ = samples;
    layout_.size = std::move(size);
    layout_.spacing = reader.per_axis("spacing", axes);
    layout_.origin = reader.entry()["origin"].wholes(-kMostInt, kMostInt);
    if (std::ssize(layout_.origin) != axes)
      reader.entry()["origin"].fail("needs a value for each axis");
  }

  /// The node `index` builds them once, on a branch of their own.
  const CellRows& cells(int index, int sites, Run& run) const {
    auto& kept = run.kept<std::shared_ptr<const CellRows>>(index);
    if (kept) return **kept;
    Backend& backend = run.node(sites).constant ? run.running_backend() : run.backend();
    const Capture::Branch branch(backend);
    return *kept.emplace(std::make_shared<const CellRows>(*run.maps().sites(sites),
                                                          samples_.value_or(run.samples()), layout_,
                                                          run.checks(), backend));
  }

  GridLayout layout_;

 private:
  std::optional<int> samples_;
};

/// The inputs are the features and their sites; and a grid, unless it is a result with a shape.
class Dense final : public OnCells {
 public:
  explicit Dense(NodeReader& reader) {
    const Json& entry = reader.entry();
    Node& node = reader.node();
    reader.expect(entry.has("shape") ? "fs" : "fss");
    reader.require_on_its_rows();
    place(reader, read_size(entry),
          entry.has("shape") ? read_samples(entry) : grid_input(reader, 2).samples);
    const auto axes = static_cast<int>(reader.input(1).stride.size());
    if (std::ssize(layout_.size) != axes) entry["size"].fail("needs a value for each axis");
    layout_.order = entry["order"].wholes(0, axes);
    if (!std::ranges::is_permutation(layout_.order, std::views::iota(0, 1 + axes)))
      entry["order"].fail("must have each number from 0 to ", axes, " once");
    const int channels = reader.input(0).channels;
    const std::int64_t elements = product_of(layout_.size) * channels;
    if (entry.has("shape")) {
      node.shape = entry["shape"].wholes<std::int64_t>(1, elements);
      if (node.shape.empty() || product_of(node.shape) != elements)
        entry["shape"].fail("does not have the ", elements, " elements of a sample");
      node.samples = read_samples(entry);
      reader.make_features(node.inputs[1], channels);
      return;
    }
    const std::int64_t rows = product_of(reader.input(2).size);
    if (elements % rows != 0)
      entry.fail("cannot cut ", elements, " elements into rows for ", rows, " cells");
    reader.make_features(node.inputs[2], elements / rows);
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    cells(pass.operation.value_or(0), node.inputs[1], run)
        .fill(run.view(node.inputs[0]), run.view(pass.result), run.backend());
  }

  void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const override {
    const int index = pass.operation.value_or(0);
    const int sites = node.inputs[1];
    const int out = backward.new_like(node.inputs[0]);
    backward.add({{gradient}, {out}, [=, this](Run& run) {
                    const TensorView rows = run.view(out);
                    // Only the first row of a site reached the grid.
                    if (run.maps().sites(sites)->has_repeats()) {
                      run.backend().zero(rows.data,
                                         rows.shape[0] * rows.shape[1] * size_of(rows.dtype));
                    }
                    cells(index, sites, run).read(run.view(gradient), rows, run.backend());
                  }});
    backward.give(node.inputs[0], out);
  }
};

/// The inputs are the features, their grid, and the sites that take their cells' features.
class FromDense final : public OnCells {
 public:
  explicit FromDense(NodeReader& reader) {
    reader.expect("fss");
    reader.require_on_its_rows();
    const Node& from = grid_input(reader, 1);
    const Node& sites = reader.input(2);
    if (sites.stride.size() != from.size.size() || reader.graph().nodes[sites.rows].stride.empty())
      reader.entry().fail("needs distinct sites with the axes of its grid as its input 2");
    place(reader, from.size, from.samples);
    layout_.order.resize(1 + from.size.size(), GridLayout::kChannels);
    std::iota(layout_.order.begin(), layout_.order.end() - 1, 1);
    reader.make_features(reader.node().inputs[2], reader.input(0).channels);
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    cells(pass.operation.value_or(0), node.inputs[2], run)
        .read(run.view(node.inputs[0]), run.view(pass.result), run.backend());
  }

  void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const override {
    const int index = pass.operation.value_or(0);
    const int sites = node.inputs[2];
    const int out = backward.new_like(node.inputs[0]);
    backward.add({{gradient}, {out}, [=, this](Run& run) {
                    cells(index, sites, run).fill(run.view(gradient), run.view(out), run.backend());
                  }});
    backward.give(node.inputs[0], out);
  }
};

/// The inputs are the features, their grid, and the grid that they go to.
class Resample final : public Operation {
 public:
  explicit Resample(NodeReader& reader) {
    const Json& entry = reader.entry();
    reader.expect("fss");
    reader.require_on_its_rows();
    const Node& from = grid_input(reader, 1);
    const Node& onto = grid_input(reader, 2);
    const std::vector<Json> axes = entry["taps"].items();
    if (from.samples != onto.samples || from.size.size() != onto.size.size())
      entry.fail("needs two grids with the same samples and axes");
    if (axes.size() != from.size.size()) entry["taps"].fail("needs an entry for each axis");
    reduction_ = std::array{Reduction::kSum, Reduction::kMean,
                            Reduction::kMax}[entry["reduction"].choice("sum mean max")];
    for (std::size_t axis = 0; axis < axes.size(); ++axis)
      taps_.push_back(read_taps(axes[axis], from.size[axis], onto.size[axis]));
    reader.make_features(reader.node().inputs[2], reader.input(0).channels);
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    const int index = pass.operation.value_or(0);
    Pooling pooling{run.view(node.inputs[0]), run.view(pass.result), reduction_};
    if (reduction_ == Reduction::kMax && run.differentiates(index)) {
      const TensorView& out = pooling.out;
      pooling.winners =
          run.kept<OwnedTensor>(index)
              .emplace(new_tensor(DType::kInt32, {out.shape[0], out.shape[1]}, run.backend()))
              .view;
    }
    pool(links(index, run), pooling, run.context());
  }

  void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const override {
    const int index = pass.operation.value_or(0);
    const int out = backward.new_like(node.inputs[0]);
    backward.add({{gradient}, {out}, [=, this](Run& run) {
                    Pooling pooling{run.view(gradient), run.view(out), reduction_};
                    if (const auto& winners = run.kept<OwnedTensor>(index))
                      pooling.winners = winners->view;
                    pool_gradient(links(index, run), pooling, run.context());
                  }});
    backward.give(node.inputs[0], out);
  }

 private:
  [[nodiscard]] std::vector<Tap> read_taps(const Json& axis, int source, int target) const {
    const std::vector<int> to = axis["to"].wholes(0, target - 1);
    const std::vector<int> from = axis["from"].wholes(0, source - 1);
    std::vector<double> weights(to.size(), 1);
    if (axis.has("weights")) {
      if (reduction_ != Reduction::kSum) axis.fail("has weights, which only a sum takes");
      weights.clear();
      for (const Json& weight : axis["weights"].items()) weights.push_back(weight.real());
    }
    if (to.empty() || from.size() != to.size() || weights.size() != to.size())
      axis.fail("needs lists of one length, from 1");
    std::vector<Tap> taps;
    taps.reserve(to.size());
    for (std::size_t at = 0; at < to.size(); ++at) taps.push_back({to[at], from[at], weights[at]});
    return taps;
  }

  /// They are constant, so a capture does not build them.
  const IndexMap& links(int index, Run& run) const {
    std::optional<IndexMap>& kept = run.kept<IndexMap>(index);
    if (kept) return *kept;
    const Node& from = run.node(run.node(index).inputs[1]);
    const Node& onto = run.node(run.node(index).inputs[2]);
    Backend& backend = run.running_backend();
    const IndexMap& map = kept.emplace(tap_links(from.samples.value_or(run.samples()), from.size,
                                                 onto.size, taps_, run.checks(), backend));
    CheckedLinks::grouped(map, backend);
    if (run.differentiates(index)) CheckedLinks::grouped(map.reversed(), backend);
    return map;
  }

  Reduction reduction_;
  std::vector<std::vector<Tap>> taps_;
};

constexpr auto kKinds = std::to_array<OperationKind>({
    {"grid", read_as<FullGrid>},
    {"dense", read_as<Dense>},
    {"from_dense", read_as<FromDense>},
    {"resample", read_as<Resample>},
});

}  // namespace

OperationKinds grid_operations() { return kKinds; }

}  // namespace voxact::detail
