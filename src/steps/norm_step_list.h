// The steps of normalisation. Only the back ends include this list.
#pragma once

#include "core/step.h"
#include "ops/norm_steps.h"
#include "ops/running_steps.h"

namespace voxact::detail {

template <class... E>
using NormStepsFor =
    StepList<ReduceTree<SumMoments<E>>..., NormalizeRows<E>..., ReduceTree<SumNormGradients<E>>...,
             WriteNormGradients<E>..., CommitMoments>;

using NormSteps = NormStepsFor<Float16, BFloat16, float, double>;

}  // namespace voxact::detail
