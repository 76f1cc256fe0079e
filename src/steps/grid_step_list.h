// The steps that fill and read dense grids in a recorded graph. Only the back ends include this
// list.
#pragma once

#include "core/step.h"
#include "ops/grid_steps.h"
#include "ops/voxel_generator_steps.h"

namespace voxact::detail {

template <class... E>
using GridStepsFor = StepList<
    // Dense grids
    StageGrid, MarkCells, CopyAcrossCells<E>..., CopyAlongCells<E>..., LinkTaps,
    // Voxels of a graph's points
    StagePositions, StageEarliest, SumVoxels>;

using GridSteps = GridStepsFor<Float16, BFloat16, float, double>;

}  // namespace voxact::detail
