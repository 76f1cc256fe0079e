#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

using Optional = std::optional<Tensor>;

void run(std::int64_t map, const Tensor& features, const Tensor& weights, const Tensor& out,
         const Optional& mean, const Optional& variance, double epsilon, const Optional& scale,
         const Optional& bias, const Optional& residual, std::int64_t activation,
         double negative_slope, std::int64_t groups, std::int64_t path, bool allow_tf32,
         bool full) {
  const Convolution convolution{
      .features = read(features, "the features tensor"),
      .weights = read(weights, "the weight"),
      .out = write(out, "out"),
      .epilogue = {.mean = read(mean, "the mean"),
                   .variance = read(variance, "the variance"),
                   .epsilon = epsilon,
                   .scale = read(scale, "the scale"),
                   .bias = read(bias, "the bias"),
                   .residual = read(residual, "the residual"),
                   .activation = enumerator(activation, Activation::kLeakyRelu),
                   .negative_slope = negative_slope},
      .path = forced_path(path),
      .allow_tf32 = allow_tf32,
      .groups = narrowed({groups})[0]};
  last_choice() =
      convolve(find<VerifiedMap>(map), convolution, context_on(convolution.features.device, full));
}

void run_input_gradient(std::int64_t map, const Tensor& weights, const Tensor& gradient,
                        const Tensor& out, std::int64_t groups, std::int64_t path, bool allow_tf32,
                        bool full, const Optional& added) {
  const Convolution convolution{.features = read(gradient, "the gradient"),
                                .weights = read(weights, "the weight"),
                                .out = write(out, "out"),
                                .epilogue = {.residual = read(added, "the residual")},
                                .path = forced_path(path),
                                .allow_tf32 = allow_tf32,
                                .groups = narrowed({groups})[0]};
  input_gradient(find<VerifiedMap>(map), convolution,
                 context_on(convolution.features.device, full));
}

void run_weight_gradient(std::int64_t map, const Tensor& features, const Tensor& gradient,
                         const Tensor& out, std::int64_t groups, std::int64_t path, bool allow_tf32,
                         bool full) {
  const WeightGradient call{.features = read(features, "the features tensor"),
                            .out_gradient = read(gradient, "the gradient"),
                            .out = write(out, "out"),
                            .path = forced_path(path),
                            .allow_tf32 = allow_tf32,
                            .groups = narrowed({groups})[0]};
  weight_gradient(find<VerifiedMap>(map), call, context_on(call.features.device, full));
}

/// The path's name, a space, and the reason.
Tensor describe_last_choice() {
  return text_tensor(std::string(path_name(last_choice().path)) + ' ' +
                     std::string(last_choice().reason));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "convolve(int map, Tensor features, Tensor weights, Tensor(a!) out, Tensor? mean, "
      "Tensor? variance, float epsilon, Tensor? scale, Tensor? bias, Tensor? residual, "
      "int activation, float negative_slope, int groups, int path, bool allow_tf32, bool full) -> "
      "()");
  library.def(
      "input_gradient(int map, Tensor weights, Tensor gradient, Tensor(a!) out, int groups, "
      "int path, bool allow_tf32, bool full, Tensor? added=None) -> ()");
  library.def(
      "weight_gradient(int map, Tensor features, Tensor gradient, Tensor(a!) out, int groups, "
      "int path, bool allow_tf32, bool full) -> ()");
  library.def("last_choice() -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("convolve", kOperator<run>);
  library.impl("input_gradient", kOperator<run_input_gradient>);
  library.impl("weight_gradient", kOperator<run_weight_gradient>);
  library.impl("last_choice", kOperator<describe_last_choice>);
}

}  // namespace voxact::binding
