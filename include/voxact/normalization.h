// Batch and instance normalisation, fused with a residual and an activation. Tensors are floating,
// with any strides. No call waits, but for the first use of `samples`.
#pragma once

#include <optional>

#include "voxact/convolution.h"
#include "voxact/index_map.h"

namespace voxact {

struct Normalization {
  ConstTensorView features;  ///< [rows, channels]
  /// Links each row to its sample, which is normalised alone. Absent: all rows are one sample.
  std::optional<IndexMap> samples = std::nullopt;
  /// As after a convolution; but `mean` and `variance` are needed, and are [samples * channels].
  Epilogue terms = {};
};

/// A mean and a variance for each sample and channel: [samples * channels].
struct Moments {
  TensorView mean;
  TensorView variance;
};

/// Writes the mean and the biased variance of the features; 0 where there are no rows. `terms` is
/// not read. Sums are taken about each sample's first row, so a large mean costs no precision.
VOXACT_API void measure_moments(const Normalization& norm, const Moments& out,
                                const Context& context);

/// Moved `momentum` of the way to the mean and the unbiased variance, if there are two rows or
/// more.
struct RunningMoments {
  Moments moments;
  double momentum;
  /// A number with no axes, which goes up by 1 if there is a row.
  std::optional<TensorView> batches = std::nullopt;
};

/// Applies `terms` to the features. `running` cannot be given with `samples`.
VOXACT_API void normalize(const Normalization& norm, const TensorView& out,
                          const std::optional<RunningMoments>& running, const Context& context);

/// What the gradients start from. `terms.residual` is not read.
struct NormResult {
  ConstTensorView gradient;
  /// What `normalize` wrote. Needed only if it added a residual before an activation, whose slope
  /// must then be 0 or more.
  std::optional<ConstTensorView> out = std::nullopt;
};

/// Writes each sample's gradients of the bias and of the scale to `sums` [2, samples * channels].
VOXACT_API void sum_norm_gradients(const Normalization& norm, const NormResult& result,
                                   const TensorView& sums, const Context& context);

struct NormGradients {
  /// From `sum_norm_gradients`, if the moments were measured from the features. Absent: they are
  /// constants.
  std::optional<ConstTensorView> sums;
  TensorView features;
  std::optional<TensorView> residual = std::nullopt;
};

/// Writes the gradients of the features and of the residual. Either may overwrite the sums, and the
/// residual's may overwrite the vectors of `terms`.
VOXACT_API void norm_gradients(const Normalization& norm, const NormResult& result,
                               const NormGradients& out, const Context& context);

}  // namespace voxact
