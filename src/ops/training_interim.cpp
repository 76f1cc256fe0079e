#include "ops/training.h"

namespace voxact::detail {

void prepare_gradients(const VerifiedMap&, const GradientNeeds&, Backend&) {
  throw Error("not yet");
}
void prepare_gradients(const IndexMap&, Backend&) { throw Error("not yet"); }
PathChoice convolve_and_measure(const VerifiedMap&, const Convolution&, const Moments&,
                                const Context&) {
  throw Error("not yet");
}
void measure_batch(const BatchNorm&, const Moments&, Backend&) { throw Error("not yet"); }
void batch_norm_gradients(const BatchNorm&, const BatchNormGradients&, Backend&) {
  throw Error("not yet");
}
TensorView packed_like(const ConstTensorView&, DType) { throw Error("not yet"); }
void cast_tensors(std::span<const Cast>, Backend&) { throw Error("not yet"); }
MomentsUpdates::MomentsUpdates(std::span<const MomentsUpdate>, Backend&) {}
void MomentsUpdates::commit(Backend&) const {}

void normalize_batch(const BatchNorm& norm, const TensorView& out, Backend& backend) {
  Epilogue terms = norm.terms;
  const std::int64_t channels = out.shape[1];
  const auto zeros = backend.to_device(std::vector<double>(channels, 0));
  const auto ones = backend.to_device(std::vector<double>(channels, 1));
  if (!terms.mean) {
    terms.mean = make_view(zeros.data(), {channels}, out.device);
    terms.variance = make_view(ones.data(), {channels}, out.device);
  }
  normalize({.features = norm.features, .terms = terms}, out, std::nullopt, backend.context());
}

}  // namespace voxact::detail
