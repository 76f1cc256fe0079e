// Coordinate maps that come from another, or from rows of coordinates.
//
// Each waits where it has to, and throws for a row that it cannot take. A capture cannot wait:
// such a row sets off its alarm, as more than `most_rows` do.
#pragma once

#include "maps/cloud.h"
#include "maps/relation_steps.h"

namespace voxact::detail {

Cloud::Sites strided_sites(const Cloud::Sites& source, const std::vector<int>& stride,
                           const Checks& checks, Backend& backend, Row most_rows = kAnyRows);

Cloud::Sites generated_sites(const Cloud::Sites& source, const Geometry& geometry,
                             const Checks& checks, Backend& backend, Row most_rows = kAnyRows);

/// (batch, 0, ...) for each sample, in rising order. It never waits: `fetch_rejected` gives the
/// first row whose batch index is not an int32.
Cloud::Sites sample_sites(const PaddedRows& rows, int dimension, Backend& backend,
                          Row most_rows = kAnyRows);

}  // namespace voxact::detail
