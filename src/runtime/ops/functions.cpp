// Functions of an element, of two or three, or of a row.
#include <algorithm>
#include <array>

#include "ops/function.h"
#include "runtime/backward.h"
#include "runtime/node_reader.h"
#include "runtime/operation.h"
#include "runtime/run.h"

namespace voxact::detail {
namespace {

using enum Function;

struct NamedFunction {
  std::string_view name;
  Function kind;
  int parameters = 0;
  bool is_differentiable = true;
};

constexpr auto kFunctions = std::to_array<NamedFunction>({
    {"abs", kAbs},
    {"add", kAdd},
    {"atan2", kAtan2},
    {"cast", kCopy},
    {"clamp_max", kClampMax, 1},
    {"clamp_min", kClampMin, 1},
    {"cos", kCos},
    {"detach", kCopy, 0, false},
    {"div", kDiv},
    {"elu", kElu, 3},
    {"equal", kEqual, 0, false},
    {"erf", kErf},
    {"erfc", kErfc},
    {"exp", kExp},
    {"fill", kFill, 1, false},
    {"floor", kFloor, 0, false},
    {"gelu", kGelu},
    {"gelu_tanh", kGeluTanh},
    {"greater", kGreater, 0, false},
    {"greater_equal", kGreaterEqual, 0, false},
    {"hardsigmoid", kHardSigmoid},
    {"hardswish", kHardSwish},
    {"layer_norm", kLayerNorm, 1},
    {"log", kLog},
    {"log_softmax", kLogSoftmax},
    {"max", kMax},
    {"maximum", kMaximum},
    {"mean", kMean},
    {"minimum", kMinimum},
    {"mish", kMish},
    {"mul", kMul},
    {"norm", kNorm},
    {"pow", kPow, 1},
    {"power", kPower},
    {"round", kRound, 0, false},
    {"sigmoid", kSigmoid},
    {"sign", kSign, 0, false},
    {"silu", kSilu},
    {"sin", kSin},
    {"softmax", kSoftmax},
    {"softplus", kSoftplus, 2},
    {"sum", kSum},
    {"tanh", kTanh},
    {"where", kWhere},
});

class RowFunction final : public Operation {
 public:
  explicit RowFunction(NodeReader& reader)
      : function_(*std::ranges::find(kFunctions, reader.node().name, &NamedFunction::name)) {
    const int operands = operands_of(function_.kind);
    reader.expect(std::string(operands, 'x'));
    parameters_ = reader.parameters(function_.parameters);
    for (int at = 0; at < operands; ++at) {
      const int channels = reader.input(at).channels;
      if (channels != width_ && std::min(channels, width_) != 1)
        reader.entry().fail("combines ", width_, " channels with ", channels);
      width_ = std::max(width_, channels);
    }
    reader.make_features_by_row(reduces(function_.kind) ? 1 : width_);
    reader.node().writes_any_dtype = true;
  }

  [[nodiscard]] bool is_differentiable() const override { return function_.is_differentiable; }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    apply(call_of(node.inputs, run), run.view(pass.result), run.backend());
  }

  void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const override {
    // These gradients do not depend on the operands, which then need not be kept.
    const bool is_linear = function_.kind == kAdd || function_.kind == kCopy;
    std::vector<int> operands = node.inputs;
    for (int& operand : operands) operand = is_linear ? gradient : backward.saved(operand);
    for (int side = function_.kind == kWhere ? 1 : 0; side < std::ssize(operands); ++side) {
      const int input = node.inputs[side];
      if (!backward.wants(input)) continue;
      const Node& given = backward.node(input);
      int wide = gradient;
      if (!is_linear) {
        wide = backward.new_value(node.rows, width_,
                                  given.channels == width_ ? given.dtype : node.dtype);
        std::vector<int> reads = operands;
        reads.push_back(gradient);
        backward.add({reads, {wide}, [=, this](Run& run) {
                        differentiate(call_of(operands, run), side, run.view(gradient),
                                      run.view(wide), run.backend());
                      }});
      }
      const bool fits = given.channels == width_ &&
                        (!is_linear || given.dtype == backward.node(pass.result).dtype);
      const Function fit = given.channels == width_ ? kCopy : kSum;
      const int out = fits ? wide : backward.new_like(input);
      if (!fits) {
        backward.add({{wide}, {out}, [=](Run& run) {
                        apply({fit, {}, {run.view(wide)}, run.count(out)}, run.view(out),
                              run.backend());
                      }});
      }
      backward.give(input, out);
    }
  }

 private:
  [[nodiscard]] FunctionCall call_of(const std::vector<int>& operands, const Run& run) const {
    FunctionCall call{function_.kind, parameters_, {}, run.count(operands[0])};
    for (const int operand : operands) call.operands.emplace_back(run.view(operand));
    return call;
  }

  NamedFunction function_;
  Parameters parameters_ = {};
  int width_ = 1;  ///< Of the widest operand.
};

constexpr auto kKinds = [] {
  std::array<OperationKind, kFunctions.size()> kinds = {};
  for (std::size_t at = 0; at < kinds.size(); ++at)
    kinds[at] = {kFunctions[at].name, read_as<RowFunction>};
  return kinds;
}();

}  // namespace

OperationKinds function_operations() { return kKinds; }

}  // namespace voxact::detail
