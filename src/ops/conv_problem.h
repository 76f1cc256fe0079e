// A convolution whose arguments have been checked, as the paths see it.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/element.h"
#include "maps/layout.h"
#include "voxact/convolution.h"

namespace voxact::detail {

template <class T>
struct Affine {
  T scale;
  T bias;
};

/// NaN stays NaN.
template <class T>
VOXACT_HD T activated(T value, Activation activation, T negative_slope) {
  if (activation == Activation::kNone) return value;
  const T negative = activation == Activation::kRelu ? T{0} : value * negative_slope;
  return value < 0 ? negative : value;
}

/// An Epilogue. Absent terms have null data.
struct EpilogueTerms {
  ConstMatrix mean;
  ConstMatrix variance;
  ConstMatrix scale;
  ConstMatrix bias;
  ConstMatrix residual;
  double epsilon;
  double negative_slope;
  Activation activation;

  /// The four vectors at one column, folded into a multiplication and an addition.
  template <class T>
  [[nodiscard]] VOXACT_HD Affine<T> affine(int column) const {
    T factor = scale.data != nullptr ? scale.load<T>(column) : T{1};
    T shift = bias.data != nullptr ? bias.load<T>(column) : T{0};
    if (variance.data != nullptr) {
      factor /= std::sqrt(variance.load<T>(column) + static_cast<T>(epsilon));
    }
    if (mean.data != nullptr) shift -= mean.load<T>(column) * factor;
    return {factor, shift};
  }

  template <class T>
  [[nodiscard]] VOXACT_HD T activate(T value) const {
    return activated(value, activation, static_cast<T>(negative_slope));
  }

  /// All of it, for one element.
  template <class T>
  [[nodiscard]] VOXACT_HD T finish(T sum, std::int64_t row, int column) const {
    const Affine<T> folded = affine<T>(column);
    const T value = sum * folded.scale + folded.bias;
    return activate(residual.data != nullptr ? value + residual.load<T>(row, column) : value);
  }

  [[nodiscard]] EpilogueTerms from_column(std::int64_t column) const {
    return {mean.from_row(column),
            variance.from_row(column),
            scale.from_row(column),
            bias.from_row(column),
            residual.from_column(column),
            epsilon,
            negative_slope,
            activation};
  }
};

struct Weights {
  ConstMatrix first;  ///< [in, out] of offset 0 and group 0.
  std::int64_t offset_stride;
  std::int64_t group_stride = 0;

  [[nodiscard]] VOXACT_HD ConstMatrix of(int offset) const {
    ConstMatrix matrix = first;
    matrix.data =
        static_cast<const char*>(first.data) + offset * offset_stride * size_of(first.dtype);
    return matrix;
  }
};

/// Where the mean and the biased variance of each written column go. Null: nothing is measured.
struct ColumnMoments {
  Matrix mean;
  Matrix variance;

  [[nodiscard]] bool wanted() const { return mean.data != nullptr; }
};

struct ConvProblem {
  VerifiedLayout map;
  ConstMatrix features;
  Weights weights;
  Matrix out;
  EpilogueTerms epilogue;
  std::int64_t input_rows;
  int in_channels;  ///< Of each group, as are the output's.
  int out_channels;
  bool allow_tf32;
  int groups = 1;
  ColumnMoments moments = {};  ///< Only for the paths with a matrix product.

  /// One group, as a convolution of its own.
  [[nodiscard]] ConvProblem group(std::int64_t index) const {
    ConvProblem own = *this;
    own.features = features.from_column(index * in_channels);
    own.weights.first.data = static_cast<const char*>(weights.first.data) +
                             index * weights.group_stride * size_of(weights.first.dtype);
    own.out = out.from_column(index * out_channels);
    own.epilogue = epilogue.from_column(index * out_channels);
    own.moments = {moments.mean.from_row(index * out_channels),
                   moments.variance.from_row(index * out_channels)};
    own.groups = 1;
    return own;
  }
};

}  // namespace voxact::detail
