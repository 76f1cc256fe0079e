// Operators for convolution. Each argument from Python costs about as much as a check in the
// engine, so the usual call gives only the first few, and results are allocated here.
#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

using Optional = std::optional<Tensor>;

/// Weights as they lie. Only offset axes that are not evenly spaced need a copy, for one call.
struct Weights {
  Weights(const Tensor& tensor, const Options& options) {
    std::optional<TensorView> found = weights_of(tensor, options.out_first);
    if (!found) found = weights_of(copy.emplace(dense_copy("conv", tensor)), options.out_first);
    view = found.value_or(TensorView{});
  }

  Optional copy;
  ConstTensorView view;
};

/// Returns the result, unless it is written to `out`.
Optional run(std::int64_t map, std::int64_t rows, const Tensor& features, const Tensor& weights,
             std::int64_t packed, const Optional& bias, std::int64_t groups, const Optional& scale,
             const Optional& residual, std::int64_t activation, double negative_slope,
             const Optional& mean, const Optional& variance, double epsilon, const Optional& out) {
  const Options options(packed);
  const ConstTensorView input = read(features, "the features tensor");
  const Weights kernel(weights, options);
  const Tensor result = out ? *out : new_features("conv", rows, kernel.view.shape[2], input);
  last_choice() =
      convolve(find<VerifiedMap>(map),
               {.features = input,
                .weights = kernel.view,
                .out = write(result, "out"),
                .epilogue = {.mean = read(mean, "the mean"),
                             .variance = read(variance, "the variance"),
                             .epsilon = epsilon,
                             .scale = read(scale, "the scale"),
                             .bias = read(bias, "the bias"),
                             .residual = read(residual, "the residual"),
                             .activation = enumerator(activation, Activation::kLeakyRelu),
                             .negative_slope = negative_slope},
                .path = options.path,
                .allow_tf32 = options.allow_tf32,
                .groups = narrowed(groups)},
               options.context_on(input.device));
  return out ? std::nullopt : Optional(result);
}

/// `rows` are those of the convolution's input.
Tensor run_input_gradient(std::int64_t map, std::int64_t rows, const Tensor& weights,
                          const Tensor& gradient, std::int64_t packed, std::int64_t groups) {
  const Options options(packed);
  const ConstTensorView upstream = read(gradient, "the gradient");
  const Weights kernel(weights, options);
  const std::int64_t channels = std::min(kernel.view.shape[1], kMaxRows) * narrowed(groups);
  Tensor out = new_features("input_gradient", rows, channels, upstream);
  input_gradient(find<VerifiedMap>(map),
                 {.features = upstream,
                  .weights = kernel.view,
                  .out = write(out, "out"),
                  .path = options.path,
                  .allow_tf32 = options.allow_tf32,
                  .groups = narrowed(groups)},
                 options.context_on(upstream.device));
  return out;
}

void run_weight_gradient(std::int64_t map, const Tensor& features, const Tensor& gradient,
                         const Tensor& out, std::int64_t packed, std::int64_t groups) {
  const Options options(packed);
  const std::optional<TensorView> written = weights_of(out, options.out_first);
  if (!written) throw InvalidArgument("weight_gradient: the offsets of out must be evenly spaced");
  const WeightGradient call{.features = read(features, "the features tensor"),
                            .out_gradient = read(gradient, "the gradient"),
                            .out = *written,
                            .path = options.path,
                            .allow_tf32 = options.allow_tf32,
                            .groups = narrowed(groups)};
  weight_gradient(find<VerifiedMap>(map), call, options.context_on(call.features.device));
}

/// The path's name, a space, and the reason.
Tensor describe_last_choice() {
  return text_tensor(std::string(path_name(last_choice().path)) + ' ' +
                     std::string(last_choice().reason));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "convolve(int map, int rows, Tensor features, Tensor weights, int options, Tensor? "
      "bias=None, "
      "int groups=1, Tensor? scale=None, Tensor? residual=None, int activation=0, "
      "float negative_slope=0., Tensor? mean=None, Tensor? variance=None, float epsilon=0., "
      "Tensor(a!)? out=None) -> Tensor?");
  library.def(
      "input_gradient(int map, int rows, Tensor weights, Tensor gradient, int options, int groups) "
      "-> Tensor");
  library.def(
      "weight_gradient(int map, Tensor features, Tensor gradient, Tensor(a!) out, int options, "
      "int groups) -> ()");
  library.def("last_choice() -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("convolve", kOperator<run>);
  library.impl("input_gradient", kOperator<run_input_gradient>);
  library.impl("weight_gradient", kOperator<run_weight_gradient>);
  library.impl("last_choice", kOperator<describe_last_choice>);
}

}  // namespace voxact::binding
