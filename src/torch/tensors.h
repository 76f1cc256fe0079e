// Between torch's tensors and the engine's views and contexts.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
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

/// Weights with any number of offset axes, as [offsets, in, out]. Those axes come first; or, with
/// `out_first`, between the out and the in channels. Absent if they are not evenly spaced.
std::optional<TensorView> weights_of(const Tensor& tensor, bool out_first);

/// Uninitialised and dense.
Tensor new_tensor(std::string_view operation, std::span<const std::int64_t> shape, DType dtype,
                  Device device);

/// [rows, channels], with the dtype and device of `like`. Sizes past the engine's limits are
/// refused before any memory is asked for.
Tensor new_features(std::string_view operation, std::int64_t rows, std::int64_t channels,
                    const ConstTensorView& like);

/// Uninitialised and dense, with the shape, dtype and device of a weight.
Tensor new_like(std::string_view operation, const Tensor& tensor);

/// One row of a new matrix, in its memory.
Tensor row_of(const Tensor& matrix, std::int64_t row);

/// The same values, dense.
Tensor dense_copy(std::string_view operation, const Tensor& tensor);

/// Torch's allocator and threads, and its current stream on `device`.
Context context_on(Device device);

/// As a CPU tensor of bytes, since strings leak through some versions of the stable ABI.
Tensor text_tensor(std::string_view text);
/// The other way, from an int32 for each byte. `name` is for errors.
std::string text_in(const Tensor& bytes, std::string_view name, std::int64_t longest = 1 << 26);

}  // namespace voxact::binding
