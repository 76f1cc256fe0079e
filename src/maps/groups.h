// Groups of rows: one for each entry of a list by batch index, or one for all.
#pragma once

#include "core/checks.h"
#include "maps/checked_links.h"
#include "maps/group_steps.h"
#include "maps/site_set.h"

namespace voxact::detail {

/// Rows with no table, so their coordinates may be real and may repeat.
struct RowSet {
  Buffer<SiteHeader> header;
  OwnedMatrix coordinates;
  Row bound;

  /// Uninitialised.
  static RowSet allocate(DType dtype, int width, Row bound, Backend& backend);

  [[nodiscard]] PaddedRows rows() const {
    return {coordinates.matrix.read_only(), &header.data()->count, bound};
  }
};

/// The one row (0, 0, ...), of `width` columns.
RowSet one_group(int width, Backend& backend);

/// (batch, 0, ...) for each batch index from 0 to the last of `rows`. It waits, and throws for a
/// batch index that no list has. In a capture that sets off an alarm, as more than `most_rows` do.
RowSet batch_groups(const PaddedRows& rows, int width, const Checks& checks, Backend& backend,
                    Row most_rows);

/// Puts `rows` in `groups`: by their batch index, or else all in the first.
RowGroups grouping(const PaddedRows& rows, const PaddedRows& groups, bool by_batch);

/// A link to each row of the bound: from its group, or from the spare one.
IndexMap group_links(const RowGroups& groups, Backend& backend);

}  // namespace voxact::detail
