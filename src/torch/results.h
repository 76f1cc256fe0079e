// What a session is asked for, and its outputs as tensors of torch's own.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tensors.h"

namespace voxact::binding {

/// Python gives -1 if the caller does not state them.
std::optional<int> stated_samples(std::int64_t samples);

Tensor copy_of(std::string_view operation, const ConstTensorView& matrix);

/// Three tensors for each output: copies of its features, in its shape if it is dense, and of its
/// coordinates; and its stride.
std::vector<Tensor> tensors_of(std::span<const Output> outputs);

}  // namespace voxact::binding
