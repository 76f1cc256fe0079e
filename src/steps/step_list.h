// The steps that are compiled once. Only the back ends include this list.
#pragma once

#include "core/copy_steps.h"
#include "core/step.h"
#include "maps/import_steps.h"
#include "maps/link_steps.h"
#include "maps/order_steps.h"
#include "maps/padded_steps.h"
#include "maps/pair_list_steps.h"
#include "maps/pair_steps.h"
#include "maps/relation_steps.h"
#include "maps/site_steps.h"
#include "maps/verify_steps.h"
#include "ops/fallback_steps.h"
#include "ops/outer_problem.h"
#include "ops/reduce_steps.h"
#include "ops/sparse_steps.h"

namespace voxact::detail {

using Steps = StepList<
    // Coordinate maps
    StagePoints, StageIntegers, StageStrided, StageGenerated, InsertSites, NumberSites, ExportSites,
    // Kernel maps
    BeginMap, ProbePairs, LinkParents, ImportTable, ImportPairs, KeyRows, MaskGroups, PackEntries,
    LayOutIdentity, ExportTable,
    // Pair lists and weight gradients
    MarkPresent, CountRunPairs, WritePairs, CheckListedPairs, SumPartials,
    // Index maps
    CheckIndices, CheckLengths, ExpandLengths, ListGroups, CheckGroups, SealGroups, ExportRows,
    ExportStarts, StageKept, KeySamples, StageSamples, LocatePoints, ListMatches, FindCells,
    // Rows that only the device has counted
    StageCells, StageLine, LinkRows, KeepOneLink, ListFirstPoints, CollectStatus, StageInput,
    // Sparse products
    DotLinks,
    // Verification
    CheckEntries, CheckSites, CheckComplete,
    // Copies and voxel features
    CopyMatrices, PadRows, CheckFirstPoints, TakeFirst, ReducePoints,
    // The fallback path
    FindPresent, ListPairs, CheckPairList, GatherRows, FinishSums, CompareSums>;

}  // namespace voxact::detail
