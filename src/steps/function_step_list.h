// The steps that apply functions to elements and rows, and their gradients. Only the back ends
// include this list.
#pragma once

#include "core/step.h"
#include "maps/count_steps.h"
#include "ops/function_steps.h"

namespace voxact::detail {

using FunctionSteps =
    StepList<MapElements<float>, MapElements<double>, SurveyParts<float>, SurveyParts<double>,
             SurveyRows<float>, SurveyRows<double>, CompareCounts>;

}  // namespace voxact::detail
