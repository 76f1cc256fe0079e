// The steps that choose and join rows in a recorded graph. Only the back ends include this list.
#pragma once

#include "core/step.h"

namespace voxact::detail {

using RowSteps = StepList<>;

}  // namespace voxact::detail
