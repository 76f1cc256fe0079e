// A normalisation's vectors, as the steps read them. Each thread folds what it needs for a run of
// rows, since a launch that did so beforehand would take longer.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/packs.h"
#include "core/segments.h"
#include "ops/conv_problem.h"

namespace voxact::detail {

/// What one pack of one sample needs.
template <class E>
struct NormFactors {
  Values<E> mean;
  Values<E> factor;  ///< The scale, over the deviation.
  Values<E> bias;
  Values<E> inverse_deviation;

  /// The gradient works this out again, and has to find the same sign.
  [[nodiscard]] VOXACT_HD auto normalised(const Values<E>& x, int lane) const {
    return multiply_add(x[lane] - mean[lane], factor[lane], bias[lane]);
  }
};

/// With no variance, `terms.epsilon` is 0.
template <class E>
struct NormRows {
  using Number = typename Values<E>::Number;
  static constexpr int kWidth = Values<E>::kWidth;

  ConstPacked features;
  EpilogueTerms terms;
  Segments samples;
  int packs;

  [[nodiscard]] VOXACT_HD NormFactors<E> fold(Row sample, int pack) const {
    const Values<E> mean = cells(terms.mean, sample, pack);
    const Values<E> variance = cells(terms.variance, sample, pack, 1);
    const Values<E> scale = cells(terms.scale, 0, pack, 1);
    const Values<E> bias = cells(terms.bias, 0, pack);
    const auto inverse = Values<E>::each([&](int lane) { return inverse_of(variance[lane]); });
    const auto factor = Values<E>::each([&](int lane) { return scale[lane] * inverse[lane]; });
    return {mean, factor, bias, inverse};
  }

  /// The same for one channel of the first sample, which goes to its lane of `to`.
  VOXACT_HD void fold_channel(int channel, NormFactors<E>& to) const {
    const Number mean = cell(terms.mean, channel);
    const Number variance = cell(terms.variance, channel, 1);
    const Number scale = cell(terms.scale, channel, 1);
    const Number bias = cell(terms.bias, channel);
    const Number inverse = inverse_of(variance);
    const int lane = channel % kWidth;
    to.mean[lane] = mean;
    to.factor[lane] = scale * inverse;
    to.bias[lane] = bias;
    to.inverse_deviation[lane] = inverse;
  }

  [[nodiscard]] static VOXACT_HD Number cell(const ConstMatrix& vector, std::int64_t index,
                                             Number if_absent = 0) {
    return vector.data != nullptr ? vector.load<Number>(index) : if_absent;
  }

  [[nodiscard]] VOXACT_HD Number inverse_of(Number variance) const {
    return 1 / std::sqrt(variance + static_cast<Number>(terms.epsilon));
  }

  /// A pack of one sample, from a vector [samples * channels] of any dtype. Lanes past the last
  /// channel repeat it, so that they are defined.
  [[nodiscard]] VOXACT_HD Values<E> cells(const ConstMatrix& vector, Row sample, int pack,
                                          Number if_absent = 0) const {
    Values<E> values = Values<E>::each([&](int /*lane*/) { return if_absent; });
    if (vector.data == nullptr) return values;
    const std::int64_t first = std::int64_t{sample} * features.columns + pack * kWidth;
    const int left = features.columns - pack * kWidth;
    const bool whole = left >= kWidth && vector.row_stride == 1;
    const auto packs_of = [&]<class T>(const T* data) {
      const bool aligned = reinterpret_cast<std::uintptr_t>(data + first) % kPackBytes == 0;
      return whole && aligned ? reinterpret_cast<const Pack*>(data + first) : nullptr;
    };
    if (vector.dtype == accumulator_of(features.matrix.dtype)) {
      if (const Pack* const from = packs_of(static_cast<const Number*>(vector.data)))
        return Values<E>::of_numbers(from);
    } else if (vector.dtype == features.matrix.dtype) {
      if (const Pack* const from = packs_of(static_cast<const E*>(vector.data)))
        return Values<E>::of(*from);
    }
    // Shifting keeps the values in registers, and the loop rolled.
    VOXACT_KEEP_LOOP
    for (int lane = 0; lane < kWidth; ++lane) {
      const auto next = vector.load<Number>(first + (lane < left ? lane : left - 1));
      values = Values<E>::each([&](int at) { return at + 1 < kWidth ? values[at + 1] : next; });
    }
    return values;
  }
};

/// Moves the running moments. One item per channel.
struct MoveRunning {
  ConstMatrix mean;
  ConstMatrix variance;
  Row rows = 0;
  Matrix running_mean;
  Matrix running_variance;
  double momentum = 0;
  Matrix batches;

  VOXACT_HD void count_batch() const {
    if (rows > 0 && batches.data != nullptr) batches.store(0, 0, batches.load<std::int64_t>(0) + 1);
  }

  VOXACT_HD void operator()(std::int64_t channel, int /*plane*/) const {
    if (channel == 0) count_batch();
    if (rows < 2) return;
    const auto moved = [&](const Matrix& running, double towards) {
      return (1 - momentum) * running.load<double>(channel) + momentum * towards;
    };
    const double new_mean = moved(running_mean, mean.load<double>(channel));
    const double new_variance =
        moved(running_variance, variance.load<double>(channel) * rows / (rows - 1));
    running_mean.store(channel, 0, new_mean);
    running_variance.store(channel, 0, new_variance);
  }
};

}  // namespace voxact::detail
