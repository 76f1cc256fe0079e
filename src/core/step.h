// Every element-wise step of the engine. A step is a plain struct whose call operator handles one
// item; each back end has one loop that runs any of them, so both follow the same code.
#pragma once

#include <variant>

#include "maps/import_steps.h"
#include "maps/link_steps.h"
#include "maps/order_steps.h"
#include "maps/padded_steps.h"
#include "maps/pair_list_steps.h"
#include "maps/pair_steps.h"
#include "maps/relation_steps.h"
#include "maps/site_steps.h"
#include "maps/verify_steps.h"
#include "ops/copy_steps.h"
#include "ops/fallback_steps.h"
#include "ops/outer_problem.h"
#include "ops/reduce_steps.h"
#include "ops/sparse_steps.h"

namespace voxact::detail {

using AnyStep = std::variant<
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
    MarkEntries, WriteCsr, CheckCsr, DotLinks,
    // Verification
    CheckEntries, CheckSites, CheckComplete,
    // Copies and voxel features
    CopyMatrices, PadRows, CheckFirstPoints, TakeFirst, ReducePoints,
    // The fallback path
    FindPresent, CountPairs, ListPairs, CheckPairList, GatherRows, FinishSums, CompareSums>;

struct Step : AnyStep {
  using AnyStep::AnyStep;
};

}  // namespace voxact::detail
