// A pass's terms: as an operation's epilogue, as a pass of their own, and their gradient.
#pragma once

#include <optional>

#include "runtime/program.h"
#include "voxact/normalization.h"

namespace voxact::detail {

class Backward;

Epilogue epilogue_of(const Pass& pass, Run& run);

/// Memory for the moments of a value, which the caller then measures.
Moments new_moments(int value, Run& run);

/// For a pass with no operation.
void apply_terms(const Pass& pass, Run& run);
/// The same again, into the value `out`. Nothing is measured, and no running moment moves.
void repeat_terms(const Pass& pass, int out, Run& run);

/// Takes the gradient of a pass's result to its tensors, its residual and, if it has no operation,
/// its source. Otherwise it returns the gradient of the operation's own result, if that is wanted.
std::optional<int> derive_terms(const Pass& pass, int gradient, Backward& backward);

}  // namespace voxact::detail
