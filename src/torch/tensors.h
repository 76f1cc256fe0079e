// Between torch's tensors and the engine's views and contexts.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "voxact/voxact.h"

namespace voxact::binding {

using torch::stable::Tensor;
using Ints = std::vector<std::int64_t>;

/// `name` is for errors about tensors that the engine has no view for.
ConstTensorView read(const Tensor& tensor, std::string_view name);
std::optional<ConstTensorView> read(const std::optional<Tensor>& tensor, std::string_view name);
TensorView write(const Tensor& tensor, std::string_view name);
std::optional<TensorView> write(const std::optional<Tensor>& tensor, std::string_view name);

/// Torch's allocator and threads, and its current stream on `device`.
Context context_on(Device device, bool full_verification = false);

/// As a CPU tensor of bytes, since strings leak through some versions of the stable ABI.
Tensor text_tensor(std::string_view text);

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
