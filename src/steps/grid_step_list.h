// The steps that fill and read dense grids in a recorded graph. Only the back ends include this
// list.
#pragma once

#include "core/step.h"

namespace voxact::detail {

using GridSteps = StepList<>;

}  // namespace voxact::detail
