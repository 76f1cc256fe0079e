// The steps that apply functions to elements and rows, and their gradients. Only the back ends
// include this list.
#pragma once

#include "core/step.h"
#include "ops/function_steps.h"

namespace voxact::detail {

using FunctionSteps =
    StepList<MapElements<float>, MapElements<double>, SurveyRows<float>, SurveyRows<double>>;

}  // namespace voxact::detail
