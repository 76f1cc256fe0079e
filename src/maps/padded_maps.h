// Sites and links made from rows that only the device has counted. None of these waits, so a
// capture can hold them. Each side of the links has a spare row past its bound: see PaddedLinks.
#pragma once

#include <vector>

#include "maps/checked_links.h"
#include "maps/cloud.h"
#include "maps/relation_steps.h"

namespace voxact::detail {

/// A grid of cells to put rows in.
struct CellGrid {
  std::vector<int> cell;    ///< Its size, in the units of the rows.
  std::vector<int> stride;  ///< Its size on the new grid.
  std::vector<int> box;     ///< In cells from 0. Empty: there is no bound.
  bool crops;               ///< A row outside the box is dropped, and not rejected.
  bool corners;             ///< Each corner of a row's cell becomes a site.
};

PaddedRows rows_of(const SiteSet& sites, const Backend& backend);

/// The cells that hold `rows`. `fetch_rejected` gives the first row and corner that has none.
Cloud::Sites cell_sites(const PaddedRows& rows, const CellGrid& grid, SiteSet::Origin origin,
                        const Checks& checks, Backend& backend, Row most_rows);

/// A site of its own for each row, along one axis.
Cloud::Sites line_sites(const PaddedRows& rows, Backend& backend);

/// For each of `rows` and each of its corners: a link from the site that it matches.
RawLinks padded_links(const SiteSet& sites, const PaddedRows& rows, Match match,
                      const Checks& checks, Backend& backend);

/// Each site's first link of `all`, or its last.
RawLinks one_link_each(const IndexMap& all, bool last, Backend& backend);

/// A link from each voxel to the first of the `points` that it was made from.
RawLinks first_point_links(const SiteSet& voxels, Row points, Backend& backend);

}  // namespace voxact::detail
