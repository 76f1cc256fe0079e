// Coordinate maps that come from another, or from rows of coordinates.
//
// Each waits where it has to, and throws for a row that it cannot take. A capture cannot wait:
// such a row sets off its alarm, as more than `most_rows` do.
#pragma once

#include "maps/cloud.h"
#include "maps/relation_steps.h"

namespace voxact::detail {

/// The rows that a layer writes when it is given no others: what `output_coordinates` documents.
/// Cached in `cloud`.
Cloud::Sites output_sites(Cloud& cloud, const Cloud::Sites& source, const KernelShape& shape,
                          const Checks& checks, Backend& backend, Row most_rows = kAnyRows);

/// (batch, 0, ...) for each sample, in rising order. It never waits: `fetch_rejected` gives the
/// first row whose batch index is not an int32.
Cloud::Sites sample_sites(const PaddedRows& rows, int dimension, Backend& backend,
                          Row most_rows = kAnyRows);

/// Links each point that `sites` was made from to its row. A point with none, or with one from
/// `spare` on, is linked to `spare`.
IndexMap link_candidates(const SiteSet& sites, Row spare, Backend& backend);

}  // namespace voxact::detail
