// From the plain numbers that operators take to the engine's options.
#pragma once

#include "tensors.h"

namespace voxact::binding {

/// What `voxact.options` and torch's switches say, packed into one argument by
/// `_engine/options.py`.
struct Options {
  explicit Options(std::int64_t packed);

  [[nodiscard]] Context context_on(Device device) const;

  std::optional<Path> path;
  bool full_verification;
  bool allow_tf32;
  bool out_first;  ///< Weights are [out, offsets..., in], and not [offsets..., in, out].
};

/// What this thread's last convolution chose. Kept aside, so that only a caller who asks pays for
/// the text.
PathChoice& last_choice();

/// Throws unless each value fits.
int narrowed(std::int64_t value);
std::vector<int> narrowed(const Ints& values);

/// Reads what `KernelShape._encoded` wrote in Python.
KernelShape decode_shape(const Ints& encoded);

/// `index` as an enumerator from 0 to `last`.
template <class Enum>
Enum enumerator(std::int64_t index, Enum last) {
  if (index < 0 || index > static_cast<std::int64_t>(last)) {
    throw InvalidArgument("option " + std::to_string(index) + " does not exist");
  }
  return static_cast<Enum>(index);
}

Epilogue terms_of(const std::optional<Tensor>& mean, const std::optional<Tensor>& variance,
                  const std::optional<Tensor>& scale, const std::optional<Tensor>& bias,
                  double epsilon, std::int64_t activation, double negative_slope,
                  const std::optional<Tensor>& residual = std::nullopt);

}  // namespace voxact::binding
