// Operators for normalisation. Each can run two of the engine's calls, since a call from Python
// costs more than their launches; a synchronised norm takes them one at a time.
#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

using Optional = std::optional<Tensor>;

/// `samples` is an index map, or 0.
Normalization norm_of(const Tensor& features, std::int64_t samples, const Tensor& mean,
                      const Tensor& variance, const Optional& scale, const Optional& bias,
                      double epsilon, std::int64_t activation, double negative_slope) {
  return {.features = read(features, "the features tensor"),
          .samples = samples != 0 ? std::optional(find<IndexMap>(samples)) : std::nullopt,
          .terms = {.mean = read(mean, "the mean"),
                    .variance = read(variance, "the variance"),
                    .epsilon = epsilon,
                    .scale = read(scale, "the scale"),
                    .bias = read(bias, "the bias"),
                    .activation = enumerator(activation, Activation::kLeakyRelu),
                    .negative_slope = negative_slope}};
}

/// Writes the moments if `measure`, and applies them if there is an `out`.
void forward(const Tensor& features, std::int64_t samples, const Tensor& mean,
             const Tensor& variance, const Optional& scale, const Optional& bias, double epsilon,
             std::int64_t activation, double negative_slope, bool measure, const Optional& residual,
             const Optional& out, const Optional& running_mean, const Optional& running_variance,
             const Optional& batches, double momentum) {
  Normalization norm =
      norm_of(features, samples, mean, variance, scale, bias, epsilon, activation, negative_slope);
  norm.terms.residual = read(residual, "the residual");
  const Context context = context_on(norm.features.device);
  if (measure) {
    measure_moments(norm, {write(mean, "the mean"), write(variance, "the variance")}, context);
  }
  if (!out) return;
  normalize(norm, write(*out, "out"),
            running_moments(running_mean, running_variance, batches, momentum), context);
}

/// Writes `sums_out` if it is given; and the gradients, from `sums`, if `of_features` is.
void backward(const Tensor& features, std::int64_t samples, const Tensor& mean,
              const Tensor& variance, const Optional& scale, const Optional& bias, double epsilon,
              std::int64_t activation, double negative_slope, const Tensor& gradient,
              const Optional& out, const Optional& sums_out, const Optional& sums,
              const Optional& of_features, const Optional& of_residual) {
  const Normalization norm =
      norm_of(features, samples, mean, variance, scale, bias, epsilon, activation, negative_slope);
  const NormResult result{read(gradient, "the gradient"), read(out, "the result")};
  const Context context = context_on(norm.features.device);
  if (sums_out) sum_norm_gradients(norm, result, write(*sums_out, "the sums"), context);
  if (!of_features) return;
  norm_gradients(norm, result,
                 {read(sums, "the sums"), write(*of_features, "the features' gradient"),
                  write(of_residual, "the residual's gradient")},
                 context);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "normalize(Tensor features, int samples, Tensor(a!) mean, Tensor(b!) variance, "
      "Tensor? scale, Tensor? bias, float epsilon, int activation, float negative_slope, "
      "bool measure, Tensor? residual, Tensor(c!)? out, Tensor(d!)? running_mean, "
      "Tensor(e!)? running_variance, Tensor(f!)? batches, float momentum) -> ()");
  library.def(
      "norm_gradients(Tensor features, int samples, Tensor mean, Tensor variance, Tensor? scale, "
      "Tensor? bias, float epsilon, int activation, float negative_slope, Tensor gradient, "
      "Tensor? out, Tensor(a!)? sums_out, Tensor? sums, Tensor(b!)? of_features, "
      "Tensor(c!)? of_residual) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("normalize", kOperator<forward>);
  library.impl("norm_gradients", kOperator<backward>);
}

}  // namespace voxact::binding
