// Functions of an element, of two or three, or of a row; and their gradients. None of them waits.
#pragma once

#include <vector>

#include "core/backend.h"
#include "ops/function_kinds.h"

namespace voxact::detail {

struct FunctionCall {
  Function function;
  Parameters parameters;
  /// Floating matrices with the same rows. One of a single channel serves every channel.
  std::vector<ConstTensorView> operands;
  const Row* count;  ///< Of rows, on the device. Null: all exist.
};

/// Works in float32, or in float64 if any tensor is. `out` may be the very view of an operand.
void apply(const FunctionCall& call, const TensorView& out, Backend& backend);

/// From the result's gradient to that of operand `side`, with the channels of the widest operand.
void differentiate(const FunctionCall& call, int side, const ConstTensorView& gradient,
                   const TensorView& out, Backend& backend);

}  // namespace voxact::detail
