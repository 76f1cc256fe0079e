// From the plain numbers that operators take to the engine's options.
#pragma once

#include "tensors.h"

namespace voxact::binding {

/// -1 lets the engine choose.
std::optional<Path> forced_path(std::int64_t path);

/// What this thread's last convolution chose. Kept aside, so that only a caller who asks pays for
/// the text.
PathChoice& last_choice();

/// Absent unless both moments are there.
std::optional<RunningMoments> running_moments(const std::optional<Tensor>& mean,
                                              const std::optional<Tensor>& variance,
                                              const std::optional<Tensor>& batches,
                                              double momentum);

/// Throws unless each value fits.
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

}  // namespace voxact::binding
