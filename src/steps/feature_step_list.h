// The steps that are compiled for each element type. Only the back ends include this list.
#pragma once

#include "core/step.h"
#include "ops/direct_steps.h"
#include "ops/pool_steps.h"

namespace voxact::detail {

template <class... E>
using StepsFor = StepList<
    // Pooling
    CountInputs, SumWindows<E>..., MaxWindows<E>..., ReduceTree<SumLinks<E>>...,
    ReduceTree<MaxLinks<E>>...,
    // The direct path
    ConvolveDepthwise<E>..., ConvolveGroups<E>..., ReduceTree<SumPairProducts<E>>...>;

using FeatureSteps = StepsFor<Float16, BFloat16, float, double>;

}  // namespace voxact::detail
