#pragma once

#include <variant>

#include "ops/norm_steps.h"

namespace voxact::detail {

template <class... E>
using ColumnTermsFor = std::variant<SumMoments<E>..., SumNormGradients<E>...>;

using AnyColumnTerm = ColumnTermsFor<Float16, BFloat16, float, double>;

/// A Term of a ReduceTree whose places are the rows of a matrix, all in one segment. Its Sum is
/// TwoTotals, and it has `finish_channel`.
struct ColumnTerm : AnyColumnTerm {
  using AnyColumnTerm::AnyColumnTerm;

  const Row* count = nullptr;  ///< Of the live rows, on the device. Null: all are live.
};

}  // namespace voxact::detail
