// The steps that choose and join rows in a recorded graph. Only the back ends include this list.
#pragma once

#include "core/step.h"
#include "maps/selection_steps.h"
#include "ops/row_steps.h"

namespace voxact::detail {

using RowSteps = StepList<
    // Selections and unions
    MarkMasked, KeyRanks, MarkBest, ListChosen, CopyChosen, StageUnited, PlacePart, FindSites,
    // Groups
    CountBatches, ListBatches, ListRowGroups,
    // Features
    TakeRows<Float16>, TakeRows<BFloat16>, TakeRows<float>, TakeRows<double>, CopyCounted,
    FillByBatch>;

}  // namespace voxact::detail
