#include <utility>

#include "runtime/program.h"

namespace voxact::detail {
namespace {

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : nodes_(graph.nodes), readers_(nodes_.size()), passes_(nodes_.size()) {
    for (const int output : graph.outputs) ++readers_[output];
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
    if (!node.is_features() || node.op == Op::kColumns) return;
    if (node.op == Op::kAffine) {
      fold(node, extend(index, node.inputs[0], takes_a_sum(node.inputs[0])));
    } else if (node.op == Op::kRelu) {
      extend(index, node.inputs[0], is_open(node.inputs[0])).slope = node.parameters[0];
    } else if (is_plain_addition(node)) {
      const int side = takes_a_sum(node.inputs[0]) ? 0 : 1;
      extend(index, node.inputs[side], takes_a_sum(node.inputs[side])).residual =
          node.inputs[1 - side];
    } else if (node.op == Op::kCat) {
      int column = 0;
      for (const int input : node.inputs) {
        passes_[index].push_back({index, std::nullopt, input, column});
        column += nodes_[input].channels;
      }
    } else {
      passes_[index].push_back({index, index, node.inputs.empty() ? index : node.inputs[0]});
    }
  }

  [[nodiscard]] bool is_plain_addition(const Node& node) const {
    return node.op == Op::kFunction && node.function->kind == Function::kAdd &&
           nodes_[node.inputs[0]].channels == nodes_[node.inputs[1]].channels;
  }

  /// Whether its pass has an epilogue that is not yet ended, and only one node reads the result.
  [[nodiscard]] bool is_open(int value) const {
    if (readers_[value] != 1 || passes_[value].empty() || nodes_[value].op == Op::kCat)
      return false;
    const Pass& pass = passes_[value][0];
    const Op op = pass.operation ? nodes_[*pass.operation].op : Op::kAffine;
    return !pass.slope &&
           (op == Op::kConv || op == Op::kLinear || op == Op::kInstanceNorm || op == Op::kAffine);
  }

  [[nodiscard]] bool takes_a_sum(int value) const {
    return is_open(value) && !passes_[value][0].residual;
  }

  /// The pass of `input`, moved on to `index` so that a residual is ready by then; or a new one.
  Pass& extend(int index, int input, bool fused) {
    passes_[index] =
        fused ? std::exchange(passes_[input], {}) : std::vector<Pass>{{index, std::nullopt, input}};
    passes_[index][0].result = index;
    return passes_[index][0];
  }

  static void fold(const Node& affine, Pass& pass) {
    pass.scale.resize(affine.channels, 1);
    pass.bias.resize(affine.channels, 0);
    for (int channel = 0; channel < affine.channels; ++channel) {
      const double scale = affine.weight->at(channel);
      pass.scale[channel] *= scale;
      pass.bias[channel] = pass.bias[channel] * scale + affine.bias->at(channel);
    }
  }

  const std::vector<Node>& nodes_;
  std::vector<int> readers_;
  std::vector<std::vector<Pass>> passes_;  ///< By the node that they finish.
};

}  // namespace

std::vector<Pass> fuse(const Graph& graph) { return Fuser(graph).run(); }

}  // namespace voxact::detail
