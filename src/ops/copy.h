#pragma once

#include <initializer_list>

#include "core/backend.h"

namespace voxact::detail {

/// Memory and a view of it.
struct OwnedTensor {
  Buffer<std::byte> memory;
  TensorView view;
};

/// Dense and uninitialised, on the back end's device.
OwnedTensor new_tensor(DType dtype, std::initializer_list<std::int64_t> shape, Backend& backend);

bool is_dense(const ConstTensorView& matrix);

/// Copies a matrix of any layout into a dense one of its shape and dtype. Each is on the context's
/// device or on the CPU. It waits only for a copy from a GPU to the CPU.
VOXACT_API void copy_matrix(const ConstTensorView& from, const TensorView& to,
                            const Context& context);

/// The same, into new memory on `device`.
OwnedTensor copy_to(Device device, const ConstTensorView& matrix, Backend& backend);

}  // namespace voxact::detail
