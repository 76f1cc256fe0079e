// Operators for convolution. Each argument from Python costs about as much as a check in the
// engine, so the usual call gives only the first few, and results are allocated here.
#include <tuple>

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
  last_choice() = convolve(find<VerifiedMap>(map),
                           {.features = input,
                            .weights = kernel.view,
                            .out = write(result, "out"),
                            .epilogue = terms_of(mean, variance, scale, bias, epsilon, activation,
                                                 negative_slope, residual),
                            .path = options.path,
                            .allow_tf32 = options.allow_tf32,
                            .groups = narrowed(groups)},
                           options.context_on(input.device));
  return out ? std::nullopt : Optional(result);
}

/// Returns the gradient of the features, which have `rows`, if the weights are given; and that of
/// the weights, in the shape and dtype of `like`, if the features are.
std::tuple<Optional, Optional> run_gradients(std::int64_t id, std::int64_t rows,
                                             const Tensor& gradient, const Tensor& like,
                                             std::int64_t packed, std::int64_t groups,
                                             const Optional& features, const Optional& weights) {
  const Options options(packed);
  const auto map = find<VerifiedMap>(id);
  const ConstTensorView upstream = read(gradient, "the gradient");
  const Context context = options.context_on(upstream.device);
  Optional of_features;
  Optional of_weights;
  if (features) {
    of_weights = new_like("weight_gradient", like);
    weight_gradient(map,
                    {.features = read(*features, "the features tensor"),
                     .out_gradient = upstream,
                     .out = weights_of(*of_weights, options.out_first).value_or(TensorView{}),
                     .path = options.path,
                     .allow_tf32 = options.allow_tf32,
                     .groups = narrowed(groups)},
                    context);
  }
  if (weights) {
    const Weights kernel(*weights, options);
    const std::int64_t channels = std::min(kernel.view.shape[1], kMaxRows) * narrowed(groups);
    of_features = new_features("input_gradient", rows, channels, upstream);
    input_gradient(map,
                   {.features = upstream,
                    .weights = kernel.view,
                    .out = write(*of_features, "out"),
                    .path = options.path,
                    .allow_tf32 = options.allow_tf32,
                    .groups = narrowed(groups)},
                   context);
  }
  return {of_features, of_weights};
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
      "conv_gradients(int map, int rows, Tensor gradient, Tensor like, int options, int groups, "
      "Tensor? features, Tensor? weights) -> (Tensor?, Tensor?)");
  library.def("last_choice() -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("convolve", kOperator<run>);
  library.impl("conv_gradients", kOperator<run_gradients>);
  library.impl("last_choice", kOperator<describe_last_choice>);
}

}  // namespace voxact::binding
