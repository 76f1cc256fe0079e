#pragma once

#include "core/backend.h"
#include "voxact/index_map.h"

namespace voxact::detail {

/// Copies to each row of `out` its row of `features`. The map has link i at row i of `out`, and one
/// more source than `features` has rows, which stands for zeros.
void take_rows(const IndexMap& map, const ConstTensorView& features, const TensorView& out,
               Backend& backend);

}  // namespace voxact::detail
