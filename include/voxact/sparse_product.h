// An index map as a sparse matrix, with an entry for each link. Tensors share a floating dtype.
#pragma once

#include "voxact/index_map.h"

namespace voxact {

struct SparseProduct {
  ConstTensorView values;    ///< [links]
  ConstTensorView features;  ///< [source rows, channels]
  TensorView out;            ///< [target rows, channels]
};

/// out[t] = the sum of value * features[s] over the links from s to t, in a fixed order. Repeated
/// links add. The gradient of the features is the same product on the reversed map. The first use
/// of a map in each direction waits.
VOXACT_API void multiply_sparse(const IndexMap& map, const SparseProduct& product,
                                const Context& context);

struct ValueGradient {
  ConstTensorView features;      ///< [source rows, channels]
  ConstTensorView out_gradient;  ///< [target rows, channels]
  TensorView out;                ///< [links]
};

/// The gradient of the values: for each link, the dot product of its two rows.
VOXACT_API void value_gradient(const IndexMap& map, const ValueGradient& call,
                               const Context& context);

}  // namespace voxact
