#pragma once

#include <optional>
#include <variant>

#include "voxact/index_map.h"
#include "voxact/kernel_map.h"
#include "voxact/voxelize.h"

namespace voxact {

/// Keys, shaped and typed like the features and like `out`.
struct MatchingKeys {
  ConstTensorView of_features;
  ConstTensorView of_out;
};

/// Tensors are floating, with any strides. Sums are in float32 (float64 for float64), in a fixed
/// order. A row that nothing reaches is 0.
struct Pooling {
  ConstTensorView features;  ///< [input rows, channels]
  TensorView out;            ///< [output rows, channels], in the dtype of the features.
  /// kSum; kMean, over the inputs that exist; or kMax, which keeps NaN and takes the first of a
  /// tie.
  Reduction reduction = Reduction::kSum;
  /// For kMax and its gradient: int32 [output rows, channels]. The input row (for an index map, the
  /// link) that gave each maximum, or -1. The gradient only compares them, and follows none.
  std::optional<TensorView> winners = std::nullopt;
  /// For kSum: an element counts only where its key equals that of the element it adds to. With a
  /// maximum's result and input as keys, this gives the whole gradient to each input of a tie.
  std::optional<MatchingKeys> matching = std::nullopt;
};

using WindowMap = std::variant<VerifiedMap, IndexMap>;

/// The map to pool along, from `input` onto `output`. Cached in the cloud of `input`.
///
/// For a small kernel it is what `kernel_map` gives. A cube or a window of more than 128 offsets,
/// or 64 with a stride, may have any size. It waits, and gets an index map whose time and memory
/// follow its pairs. The links are by rising input row, so a maximum's ties fall the same way.
VOXACT_API WindowMap window_map(const CoordinateMap& input, const CoordinateMap& output,
                                const KernelShape& shape, const Context& context);

/// Reduces each output row's neighbours. The first use of a map waits for its verdict.
VOXACT_API void pool(const VerifiedMap& map, const Pooling& pooling, const Context& context);

/// Reduces each target's sources, which for one link per target is a gather. Sums and means take
/// the links' weights. The first use in each direction may wait.
VOXACT_API void pool(const IndexMap& map, const Pooling& pooling, const Context& context);

/// From the gradient of the output, in `features`, to that of the input, in `out`.
VOXACT_API void pool_gradient(const VerifiedMap& map, const Pooling& pooling,
                              const Context& context);
VOXACT_API void pool_gradient(const IndexMap& map, const Pooling& pooling, const Context& context);

}  // namespace voxact
