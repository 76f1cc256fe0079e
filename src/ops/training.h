// What a recorded training step needs beyond the public operations. No call here waits, so a
// capture can hold any of them.
//
// In a capture, tensors have a row for each that there is capacity for. Rows past the device's
// count may hold anything, are never read into a result, and are left as they are. No bit of a
// result depends on a capacity. Tensors may be column slices. Scratch memory is the capture's
// workspace. The same holds there for `input_gradient`, `weight_gradient` and `pool_gradient`,
// though a pool may write past the count.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/backend.h"
#include "voxact/normalization.h"

namespace voxact::detail {

/// The gradients that will be taken along a map.
struct GradientNeeds {
  bool input = false;  ///< `input_gradient` or `pool_gradient`
  bool weights = false;
  /// Room for the pairs that weight gradients sum over, at 8 bytes each; more raise the capture's
  /// alarm. Absent: as many as the capacities allow, which is several times what a scan has.
  std::optional<Row> most_pairs = std::nullopt;
};

/// Builds, verifies and caches what those gradients follow. A later capture, which must be replayed
/// after this one, then builds no map and has no alarm. A second call adds only what is missing.
void prepare_gradients(const VerifiedMap& map, const GradientNeeds& needs, Backend& backend);
/// The same for `pool_gradient` along an index map.
void prepare_gradients(const IndexMap& map, Backend& backend);

/// `convolve`, and the mean and the biased variance of each column that it writes, as rounded. The
/// fused paths sum them in their epilogue. Each vector is [out channels].
PathChoice convolve_and_measure(const VerifiedMap& map, const Convolution& convolution,
                                const Moments& moments, const Context& context);

/// A batch norm, or any part of one. With no mean and variance it is a scale, a bias, a residual
/// and an activation, each of which may be absent too.
struct BatchNorm {
  ConstTensorView features;  ///< [capacity, channels]
  const Row* count;          ///< On the device. Null: every row is live.
  Epilogue terms = {};
};

/// The mean and the biased variance of the live rows; 0 if there are none. `terms` is not read.
void measure_batch(const BatchNorm& norm, const Moments& out, Backend& backend);

/// Applies `terms`. `out` may be the very same view as the features or the residual.
void normalize_batch(const BatchNorm& norm, const TensorView& out, Backend& backend);

/// Outputs that are absent are not worked out.
struct BatchNormGradients {
  /// Of the result. `out` is needed only if a residual was added before an activation. With no
  /// moments and no gradient of the scale, the features serve only for the activation's sign, so
  /// the result may stand for both them and `out`.
  NormResult result;
  /// The moments were measured from the features, and are not constants.
  bool measured = false;
  /// A gradient that the features have from elsewhere, which is added to theirs.
  std::optional<ConstTensorView> added = std::nullopt;
  /// May be the very same view as the result's gradient, or as `added`.
  std::optional<TensorView> features = std::nullopt;
  /// May be the very same view as the result's gradient, if `features` is not.
  std::optional<TensorView> residual = std::nullopt;
  std::optional<TensorView> scale = std::nullopt;  ///< [channels], in any floating dtype
  std::optional<TensorView> bias = std::nullopt;
};

/// The backward pass of `normalize_batch`. `terms.residual` is not read.
void batch_norm_gradients(const BatchNorm& norm, const BatchNormGradients& gradients,
                          Backend& backend);

/// Floating tensors of one shape, with 1 to 3 axes and any strides.
struct Cast {
  ConstTensorView from;
  TensorView to;
};

/// A view with no data, of the shape of `like`, whose elements lie with no gaps and in its order.
/// Casting to such a view is fastest.
TensorView packed_like(const ConstTensorView& like, DType dtype);

/// Makes all the copies in one launch.
void cast_tensors(std::span<const Cast> casts, Backend& backend);

/// What one call of a norm adds to its running moments.
struct MomentsUpdate {
  ConstTensorView mean;  ///< As measured: the variance is biased.
  ConstTensorView variance;
  const Row* count;  ///< On the device. The moments move for 2 rows or more.
  Moments running;
  std::optional<double> momentum;  ///< Absent: a cumulative average, or 0 with no `batches`.
  /// A number with no axes, which goes up by 1 if there is a row.
  std::optional<TensorView> batches = std::nullopt;
};

struct RunningEntry;

/// A table of updates on the device. A norm that was called twice has two, which apply in order.
class MomentsUpdates {
 public:
  MomentsUpdates() = default;
  MomentsUpdates(std::span<const MomentsUpdate> updates, Backend& backend);

  /// One launch, unless a norm has several updates or a cumulative average.
  void commit(Backend& backend) const;

 private:
  struct Round {
    Buffer<RunningEntry> entries;
    int channels;  ///< The most that one has.
    bool cumulative;
  };

  std::vector<Round> rounds_;
};

}  // namespace voxact::detail
