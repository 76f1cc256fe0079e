// Rows that are chosen from others, or joined from several maps. A back end that runs waits for the
// count. In a capture nothing waits, and more than `most_rows` set off an alarm.
//
// The links here have one link to each row of their targets' bound. It comes from the spare row,
// just past the sources' bound, where no row matches.
#pragma once

#include <span>
#include <vector>

#include "maps/cloud.h"
#include "maps/groups.h"

namespace voxact::detail {

/// Rows that have one partner each, or none.
struct Pairing {
  IndexMap forth;  ///< From the source's rows to the new ones.
  IndexMap back;
};

struct Selection {
  RowSet chosen;
  Pairing links;
};

struct Concatenation {
  RowSet joined;
  std::vector<Pairing> links;  ///< By part.
};

/// The rows whose entry in the column `mask` is not 0, in their order. They have `width` columns.
Selection select_masked(const PaddedRows& rows, int width, const ConstMatrix& mask,
                        Backend& backend, Row most_rows);

struct Contest {
  RowGroups groups;
  ConstMatrix scores;  ///< A column, by row. NaN is above every number.
  ConstMatrix wanted;  ///< A column, by group: how many rows it keeps, if it has as many.
  bool largest = true;
};

/// Group by group, the best rows first. Of equal scores, the lower row is the better.
Selection select_best(const Contest& contest, int width, Backend& backend, Row most_rows);

/// The rows of each part in turn. They have `width` columns.
Concatenation concatenate(const std::vector<PaddedRows>& parts, int width, const Checks& checks,
                          Backend& backend);

/// The stride that `unite` gives.
std::vector<int> common_stride(std::vector<int> first, const std::vector<int>& second);

/// Every site of `maps`, in order of first appearance. With `largest_first`, the first of the maps
/// with most rows goes before the others.
Cloud::Sites united_sites(std::span<const Cloud::Sites> maps, bool largest_first,
                          const Checks& checks, Backend& backend, Row most_rows);

/// To each row of `onto`, from the row of `from` that has the same coordinates.
IndexMap matching_links(const SiteSet& from, const SiteSet& onto, Backend& backend);

}  // namespace voxact::detail
