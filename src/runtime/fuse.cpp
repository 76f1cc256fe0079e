#include <utility>

#include "runtime/operation.h"
#include "runtime/program.h"

namespace voxact::detail {
namespace {

class Fuser {
 public:
  explicit Fuser(Program& program)
      : program_(program),
        nodes_(program.graph.nodes),
        readers_(nodes_.size()),
        passes_(nodes_.size()) {
    for (const int output : program.graph.outputs) ++readers_[output];
    for (const Node& node : nodes_) {
      for (const int input : node.inputs) ++readers_[input];
    }
  }

  std::vector<Pass> run() {
    for (int index = 0; index < std::ssize(nodes_); ++index) add(index);
    std::vector<Pass> all;
    for (const std::vector<Pass>& own : passes_) all.insert(all.end(), own.begin(), own.end());
    return all;
  }

 private:
  void add(int index) {
    const Node& node = nodes_[index];
    if (!node.is_features() || node.first_column || node.is("input")) return;
    if (node.terms && node.terms->slope) {
      const int input = node.inputs[0];
      extend(index, input, takes_activation(input, node)).terms.slope = node.terms->slope;
    } else if (node.terms) {
      add_vectors(index, *node.terms);
    } else if (is_plain_addition(node)) {
      // The later side has the other at hand, so its pass need not move.
      const int later = node.inputs[0] > node.inputs[1] ? 0 : 1;
      const int side = takes_a_sum(node.inputs[later]) ? later : 1 - later;
      extend(index, node.inputs[side], takes_a_sum(node.inputs[side])).terms.residual =
          node.inputs[1 - side];
    } else if (node.is("cast") && takes_cast(node.inputs[0], node.dtype)) {
      extend(index, node.inputs[0], true);
    } else if (node.is("cat")) {
      int column = 0;
      for (const int input : node.inputs) {
        passes_[index].push_back({index, std::nullopt, input, column});
        column += nodes_[input].channels;
      }
    } else {
      passes_[index].push_back({index, index, node.inputs.empty() ? index : node.inputs[0]});
    }
  }

  void add_vectors(int index, const Terms& added) {
    const int input = nodes_[index].inputs[0];
    if (added.measures && !passes_[input].empty()) passes_[input][0].is_measured = true;
    Terms& terms = extend(index, input, takes_vectors(input, added, nodes_[index])).terms;
    if (!terms.has_vectors()) {
      terms = added;
    } else if (program_.graph.is_live) {
      if (added.scale) terms.scale = added.scale;
      terms.bias = added.bias;
    } else {
      fold(added, nodes_[index].channels, terms);
    }
  }

  [[nodiscard]] bool is_plain_addition(const Node& node) const {
    const auto is_like = [&](int input) {
      return nodes_[input].channels == node.channels && nodes_[input].dtype == node.dtype;
    };
    return node.is("add") && is_like(node.inputs[0]) && is_like(node.inputs[1]);
  }

  /// Whether its pass has an epilogue that is not yet ended, and only one node reads the result.
  [[nodiscard]] bool is_open(int value) const {
    if (readers_[value] != 1 || passes_[value].empty() || nodes_[value].is("cat")) return false;
    const Pass& pass = passes_[value][0];
    if (pass.terms.slope || !pass.operation) return !pass.terms.slope;
    const Node& first = nodes_[*pass.operation];
    return first.operation->takes_terms(first);
  }

  [[nodiscard]] bool takes_cast(int value, DType dtype) const {
    const Node& node = nodes_[value];
    return readers_[value] == 1 && node.writes_any_dtype && passes_[value][0].operation == value &&
           size_of(dtype) < size_of(node.dtype) && node.dtype != DType::kFloat64;
  }

  [[nodiscard]] bool takes_a_sum(int value) const {
    return is_open(value) && !passes_[value][0].terms.residual;
  }

  /// A gradient finds the sign before the activation in the result, unless the slope hides it.
  [[nodiscard]] bool takes_activation(int value, const Node& relu) const {
    return is_open(value) && (!relu.varies || relu.terms.value_or(Terms()).slope >= 0);
  }

  [[nodiscard]] bool takes_vectors(int value, const Terms& added, const Node& node) const {
    if (!takes_a_sum(value) || added.measures) return false;
    if (!program_.graph.is_live) return true;
    const Pass& pass = passes_[value][0];
    // The gradient of a scale needs the sums that an epilogue does not keep.
    if (node.varies && pass.operation && (added.has_moments() || added.scale)) return false;
    // Live vectors cannot be folded, so they must come in the epilogue's order.
    if (added.has_moments()) return !pass.terms.has_vectors();
    return !pass.terms.bias && !(added.scale && pass.terms.scale);
  }

  /// The pass of `input`, moved on to `index` so that a residual is ready by then; or a new one.
  Pass& extend(int index, int input, bool fused) {
    passes_[index] =
        fused ? std::exchange(passes_[input], {}) : std::vector<Pass>{{index, std::nullopt, input}};
    passes_[index][0].result = index;
    return passes_[index][0];
  }

  /// Two affine maps of a file, as one.
  void fold(const Terms& second, int channels, Terms& first) {
    const auto backend = make_backend({}, "loading a model");
    const OwnedTensor scales = new_tensor(DType::kFloat64, {channels}, *backend);
    const OwnedTensor biases = new_tensor(DType::kFloat64, {channels}, *backend);
    for (int channel = 0; channel < channels; ++channel) {
      const auto at = [&](std::optional<int> tensor, double absent) {
        return tensor ? as_matrix(program_.tensors[*tensor].view).load<double>(channel) : absent;
      };
      const double scale = at(second.scale, 1);
      as_matrix(scales.view).store(channel, 0, at(first.scale, 1) * scale);
      as_matrix(biases.view).store(channel, 0, at(first.bias, 0) * scale + at(second.bias, 0));
    }
    first.scale = static_cast<int>(program_.tensors.size());
    first.bias = *first.scale + 1;
    program_.tensors.insert(program_.tensors.end(), {scales, biases});
  }

  Program& program_;
  const std::vector<Node>& nodes_;
  std::vector<int> readers_;
  std::vector<std::vector<Pass>> passes_;  ///< By the node that they finish.
};

}  // namespace

std::vector<Pass> fuse(Program& program) { return Fuser(program).run(); }

}  // namespace voxact::detail
