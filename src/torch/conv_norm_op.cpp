// A training layer's whole forward pass as one operator. On a batch of scans, what Python spends on
// each operator and each allocation is otherwise more than the GPU spends on the layer.
#include <tuple>

#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {
namespace {

using Optional = std::optional<Tensor>;

/// Returns the result, the convolution's sums, their mean and variance, and the weights in the
/// dtype of the features if they had another.
std::tuple<Tensor, Tensor, Tensor, Tensor, Optional> run(
    std::int64_t map, std::int64_t rows, const Tensor& features, const Tensor& weights,
    const Optional& scale, const Optional& bias, const Optional& residual, double epsilon,
    std::int64_t activation, double negative_slope, const Optional& running_mean,
    const Optional& running_variance, const Optional& batches, double momentum, std::int64_t groups,
    std::int64_t path, bool allow_tf32, bool full) {
  const ConstTensorView input = read(features, "the features tensor");
  ConstTensorView kernel = read(weights, "the weight");
  Optional narrow;
  if (kernel.dtype != input.dtype) {
    narrow =
        new_tensor("conv", std::span(kernel.shape).first(kernel.rank), input.dtype, kernel.device);
    TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(narrow->get(), weights.get(), 0));
    kernel = read(*narrow, "the weight");
  }
  const Context context = context_on(input.device, full);
  const std::array shape{rows, kernel.shape[2]};
  const Tensor sums = new_tensor("conv", shape, input.dtype, input.device);
  const TensorView sums_view = write(sums, "the sums");
  last_choice() = convolve(find<VerifiedMap>(map),
                           {.features = input,
                            .weights = kernel,
                            .out = sums_view,
                            .path = forced_path(path),
                            .allow_tf32 = allow_tf32,
                            .groups = narrowed({groups})[0]},
                           context);

  const DType wide = input.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const Tensor mean = new_tensor("conv", std::span(shape).last(1), wide, input.device);
  const Tensor variance = new_tensor("conv", std::span(shape).last(1), wide, input.device);
  const Tensor out = new_tensor("conv", shape, input.dtype, input.device);
  const Moments moments{write(mean, "the mean"), write(variance, "the variance")};
  const Normalization norm{.features = sums_view,
                           .terms = {.mean = moments.mean,
                                     .variance = moments.variance,
                                     .epsilon = epsilon,
                                     .scale = read(scale, "the scale"),
                                     .bias = read(bias, "the bias"),
                                     .residual = read(residual, "the residual"),
                                     .activation = enumerator(activation, Activation::kLeakyRelu),
                                     .negative_slope = negative_slope}};
  measure_moments(norm, moments, context);
  normalize(norm, write(out, "out"),
            running_moments(running_mean, running_variance, batches, momentum), context);
  return {out, sums, mean, variance, narrow};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "conv_norm(int map, int rows, Tensor features, Tensor weights, Tensor? scale, Tensor? bias, "
      "Tensor? residual, float epsilon, int activation, float negative_slope, "
      "Tensor(a!)? running_mean, Tensor(b!)? running_variance, Tensor(c!)? batches, "
      "float momentum, int groups, int path, bool allow_tf32, bool full) "
      "-> (Tensor, Tensor, Tensor, Tensor, Tensor?)");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("conv_norm", kOperator<run>);
}

}  // namespace voxact::binding
