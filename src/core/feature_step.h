// The steps that are compiled for each element type. They run as those of core/step.h do, and are
// listed apart so that code which builds maps need not compile them.
#pragma once

#include <variant>

#include "ops/direct_steps.h"
#include "ops/function_steps.h"
#include "ops/norm_steps.h"
#include "ops/pool_steps.h"

namespace voxact::detail {

template <class... E>
using StepsFor = std::variant<
    // Pooling
    CountInputs, SumWindows<E>..., MaxWindows<E>..., ReduceTree<SumLinks<E>>...,
    ReduceTree<MaxLinks<E>>...,
    // The direct path
    ConvolveDepthwise<E>..., ConvolveGroups<E>..., ReduceTree<SumPairProducts<E>>...,
    // Normalisation
    ReduceTree<SumMoments<E>>..., NormalizeRows<E>..., ReduceTree<SumNormGradients<E>>...,
    WriteNormGradients<E>...,
    // Functions
    MapElements<float>, MapElements<double>, MapRows<float>, MapRows<double>>;

using AnyFeatureStep = StepsFor<Float16, BFloat16, float, double>;

struct FeatureStep : AnyFeatureStep {
  using AnyFeatureStep::AnyFeatureStep;
};

template <class... E>
using ColumnTermsFor = std::variant<SumMoments<E>..., SumNormGradients<E>...>;

using AnyColumnTerm = ColumnTermsFor<Float16, BFloat16, float, double>;

/// A Term of a ReduceTree whose places are the rows of a matrix, all in one segment. Its Sum is
/// TwoTotals, and it has `finish_channel`.
struct ColumnTerm : AnyColumnTerm {
  using AnyColumnTerm::AnyColumnTerm;
};

}  // namespace voxact::detail
