// Between torch's tensors and the engine's views and contexts.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <optional>
#include <span>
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

/// Uninitialised and dense.
Tensor new_tensor(std::string_view operation, std::span<const std::int64_t> shape, DType dtype,
                  Device device);

/// Torch's allocator and threads, and its current stream on `device`.
Context context_on(Device device, bool full_verification = false);

/// As a CPU tensor of bytes, since strings leak through some versions of the stable ABI.
Tensor text_tensor(std::string_view text);

}  // namespace voxact::binding
