// A pass of training that goes through every public function that takes a Context.
#pragma once

#include <vector>

#include "voxact/voxact.h"

namespace voxact::test {

/// The rows of its finest level.
inline constexpr int kEveryCallRows = 12;

/// Returns everything that the calls wrote. Its own tensors are not from `context.allocator`.
/// Without `libraries` it leaves out the work that cuBLAS and cuSPARSE would do.
std::vector<double> make_every_call(const Context& context, bool libraries = true,
                                    DType dtype = DType::kFloat32);

}  // namespace voxact::test
