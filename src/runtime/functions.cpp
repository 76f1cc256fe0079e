#include "runtime/functions.h"

#include <algorithm>

namespace voxact::detail {
namespace {

using enum Function;

constexpr auto kFunctions = std::to_array<RowFunction>({
    {"abs", kAbs},
    {"add", kAdd},
    {"clamp_max", kClampMax, 1},
    {"clamp_min", kClampMin, 1},
    {"cos", kCos},
    {"div", kDiv},
    {"elu", kElu, 3},
    {"exp", kExp},
    {"fill", kFill, 1},
    {"gelu", kGelu},
    {"gelu_tanh", kGeluTanh},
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
    {"sigmoid", kSigmoid},
    {"silu", kSilu},
    {"sin", kSin},
    {"softmax", kSoftmax},
    {"softplus", kSoftplus, 2},
    {"sum", kSum},
    {"tanh", kTanh},
});

}  // namespace

const RowFunction* find_function(std::string_view name) {
  const auto* const found = std::ranges::find(kFunctions, name, &RowFunction::name);
  return found == kFunctions.end() ? nullptr : found;
}

}  // namespace voxact::detail
