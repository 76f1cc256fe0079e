// Operators for normalisation. A call from Python costs more than a launch, so a pass is one
// operator; only a synchronised norm, which exchanges sums half-way, takes it in two.
#include <tuple>

#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

using Optional = std::optional<Tensor>;

/// `samples` is an index map, or 0.
Normalization norm_of(const Tensor& features, std::int64_t samples) {
  return {.features = read(features, "the features tensor"),
          .samples = samples != 0 ? std::optional(find<IndexMap>(samples)) : std::nullopt};
}

Tensor shaped_like(const ConstTensorView& features) {
  return new_features("normalize", features.shape[0], features.shape[1], features);
}

/// [2, samples * channels], in the dtype of sums.
Tensor new_sums(const Normalization& norm) {
  const ConstTensorView& features = norm.features;
  const std::int64_t cells =
      std::min(features.shape[1], kMaxRows) * (norm.samples ? norm.samples->target_rows() : 1);
  const DType wide = features.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  return new_tensor("normalize", std::array{std::int64_t{2}, cells}, wide, features.device);
}

std::tuple<Tensor, Tensor> measured(const Normalization& norm, const Context& context) {
  const Tensor both = new_sums(norm);
  const Tensor mean = row_of(both, 0);
  const Tensor variance = row_of(both, 1);
  measure_moments(norm, {write(mean, "the mean"), write(variance, "the variance")}, context);
  return {mean, variance};
}

std::tuple<Tensor, Tensor> run_measure(const Tensor& features) {
  const Normalization norm = norm_of(features, 0);
  return measured(norm, context_on(norm.features.device));
}

Tensor run_normalize(const Tensor& features, const Tensor& mean, const Tensor& variance,
                     const Optional& scale, const Optional& bias, double epsilon,
                     std::int64_t activation, double negative_slope, const Optional& residual) {
  Normalization norm = norm_of(features, 0);
  norm.terms = terms_of(mean, variance, scale, bias, epsilon, activation, negative_slope, residual);
  Tensor out = shaped_like(norm.features);
  normalize(norm, write(out, "out"), std::nullopt, context_on(norm.features.device));
  return out;
}

/// Returns the result, the mean and the variance.
std::tuple<Tensor, Tensor, Tensor> run_standardize(const Tensor& features, std::int64_t samples,
                                                   const Optional& scale, const Optional& bias,
                                                   double epsilon, std::int64_t activation,
                                                   double negative_slope, const Optional& residual,
                                                   const Optional& running_mean,
                                                   const Optional& running_variance,
                                                   const Optional& batches, double momentum) {
  Normalization norm = norm_of(features, samples);
  const Context context = context_on(norm.features.device);
  const Tensor out = shaped_like(norm.features);
  const auto [mean, variance] = measured(norm, context);
  norm.terms = terms_of(mean, variance, scale, bias, epsilon, activation, negative_slope, residual);
  std::optional<RunningMoments> running;
  if (running_mean && running_variance) {
    running = {{write(*running_mean, "the running mean"),
                write(*running_variance, "the running variance")},
               momentum,
               write(batches, "the count of batches")};
  }
  normalize(norm, write(out, "out"), running, context);
  return {out, mean, variance};
}

enum class Pass : std::uint8_t { kConstantMoments, kMeasuredMoments, kOnlySums };

/// Returns the gradients of the bias and the scale for each sample, unless those sums are given;
/// then those of the features and, if asked, of the residual.
std::tuple<Optional, Optional, Optional, Optional> run_gradients(
    const Tensor& features, const Tensor& mean, const Tensor& variance, const Optional& scale,
    const Optional& bias, double epsilon, std::int64_t activation, double negative_slope,
    std::int64_t samples, const Tensor& gradient, const Optional& out, bool for_residual,
    std::int64_t which, const Optional& given_sums) {
  const Pass pass = enumerator(which, Pass::kOnlySums);
  Normalization norm = norm_of(features, samples);
  norm.terms = terms_of(mean, variance, scale, bias, epsilon, activation, negative_slope);
  const NormResult result{read(gradient, "the gradient"), read(out, "the result")};
  const Context context = context_on(norm.features.device);
  const Tensor sums = given_sums ? *given_sums : new_sums(norm);
  if (!given_sums) sum_norm_gradients(norm, result, write(sums, "the sums"), context);
  if (pass == Pass::kOnlySums)
    return {row_of(sums, 0), row_of(sums, 1), std::nullopt, std::nullopt};

  const Tensor of_features = shaped_like(norm.features);
  const Optional of_residual = for_residual ? Optional(shaped_like(norm.features)) : std::nullopt;
  norm_gradients(
      norm, result,
      {read(pass == Pass::kConstantMoments ? std::nullopt : Optional(sums), "the sums"),
       write(of_features, "the features' gradient"), write(of_residual, "the residual's gradient")},
      context);
  if (given_sums) return {std::nullopt, std::nullopt, of_features, of_residual};
  return {row_of(sums, 0), row_of(sums, 1), of_features, of_residual};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def("measure_moments(Tensor features) -> (Tensor, Tensor)");
  library.def(
      "normalize(Tensor features, Tensor mean, Tensor variance, Tensor? scale, Tensor? bias, "
      "float epsilon, int activation=0, float negative_slope=0., Tensor? residual=None) -> Tensor");
  library.def(
      "standardize(Tensor features, int samples, Tensor? scale, Tensor? bias, float epsilon, "
      "int activation, float negative_slope, Tensor? residual, Tensor(a!)? running_mean, "
      "Tensor(b!)? running_variance, Tensor(c!)? batches, float momentum) "
      "-> (Tensor, Tensor, Tensor)");
  library.def(
      "norm_gradients(Tensor features, Tensor mean, Tensor variance, Tensor? scale, Tensor? bias, "
      "float epsilon, int activation, float negative_slope, int samples, Tensor gradient, "
      "Tensor? out, bool for_residual, int which, Tensor? sums=None) -> (Tensor?, Tensor?, "
      "Tensor?, Tensor?)");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("measure_moments", kOperator<run_measure>);
  library.impl("normalize", kOperator<run_normalize>);
  library.impl("standardize", kOperator<run_standardize>);
  library.impl("norm_gradients", kOperator<run_gradients>);
}

}  // namespace voxact::binding
