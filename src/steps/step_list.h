// The steps that are compiled once. Only the back ends include this list.
#pragma once

#include "core/copy_steps.h"
#include "core/step.h"
#include "maps/generate_steps.h"
#include "maps/import_steps.h"
#include "maps/link_steps.h"
#include "maps/order_steps.h"
#include "maps/padded_steps.h"
#include "maps/pair_list_steps.h"
#include "maps/pair_steps.h"
#include "maps/relation_steps.h"
#include "maps/repeat_steps.h"
#include "maps/site_steps.h"
#include "maps/verify_steps.h"
#include "maps/window_link_steps.h"
#include "ops/cast_steps.h"
#include "ops/fallback_steps.h"
#include "ops/outer_problem.h"
#include "ops/reduce_steps.h"
#include "ops/sparse_steps.h"
#include "ops/voxel_generator_steps.h"

namespace voxact::detail {

using Steps = StepList<
    // Coordinate maps
    StagePoints, StageIntegers, StageStrided, StageGenerated, StageWindows, InsertSites,
    NumberSites, RepeatSites, ExportSites,
    // Kernel maps
    BeginMap, ProbePairs, LinkParents, ApplyRule, ImportTable, ImportPairs, KeyRows, MaskGroups,
    PackEntries, ExportTable,
    // Large windows
    StageBlocks, CountSurePairs, CountWindowPairs, WriteWindowPairs, CheckWindowLinks,
    CheckWindowsComplete,
    // Pair lists and weight gradients
    MaskRows, CountRunPairs, StartOffsets, WritePairs, CheckListedPairs, SealPairs, SumPartials,
    // Index maps
    CheckIndices, CheckLengths, ExpandLengths, ListGroups, CheckGroups, SealGroups, ExportRows,
    ExportStarts, StageKept, KeySamples, StageSamples, LocatePoints, ListMatches, FindCells,
    SpareUnplaced, LinkRepeats,
    // Rows that only the device has counted
    StageCells, StageLine, LinkRows, KeepOneLink, ListFirstPoints, CollectStatus, StageInput,
    // Sparse products
    DotLinks,
    // Verification
    CheckEntries, CheckRule, CheckSites, CheckComplete, TallyPairs, GatherOutcomes,
    // Copies and voxel features
    CopyMatrices, CastRuns, PadRows, CheckFirstPoints, TakeFirst, ReducePoints, StageInGrid,
    DescribeVoxels, FillVoxels,
    // The fallback path
    FindPresent, ListPairs, CheckPairList, GatherRows, FinishSums, CompareSums>;

}  // namespace voxact::detail
