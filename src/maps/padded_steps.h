// The steps that make sites and links from rows that only the device has counted.
#pragma once

#include <cmath>
#include <cstdint>

#include "maps/link_steps.h"
#include "maps/relation_steps.h"

namespace voxact::detail {

/// Puts each row in a cell, and stages the cell or all its corners. One item per row and corner.
struct StageCells {
  Staging staging;
  PaddedRows rows;
  int dimension;
  int corners;
  Site cell;    ///< Its size, in the units of the rows.
  Site stride;  ///< Its size on the new grid.
  Site box;     ///< In cells from 0. An axis of 0 has no bound.
  bool crops;   ///< A row outside the box is dropped, and not rejected.

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const std::int64_t row = item / corners;
    if (!rows.has(row)) return staging.skip(item);
    const auto corner = static_cast<int>(item - row * corners);
    Site site;
    bool valid = true;
    bool inside = true;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane > dimension) continue;
      auto value = rows.coordinates.load<double>(row, lane);
      if (lane > 0) {
        value = std::floor(cell[lane] == 1 ? value : value / cell[lane]);
        inside &= box[lane] == 0 || (value >= 0 && value < box[lane]);
        value = (value + (corner >> (dimension - lane) & 1)) * stride[lane];
      }
      valid &= is_int32(value);
      site[lane] = valid ? static_cast<std::int32_t>(value) : 0;
    }
    if (valid && inside) return staging.keep(item, site);
    valid&& crops ? staging.skip(item) : staging.reject(item);
  }
};

/// A site of its own for each row.
struct StageLine {
  Staging staging;
  const Row* count;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    Site site;
    site[1] = static_cast<Row>(row);
    row < *count ? staging.keep(row, site) : staging.skip(row);
  }
};

/// Links between sites and rows, as many as there could be. Each side has a spare row past its
/// bound, and the links that do not exist join those two.
struct PaddedLinks {
  Row* sites;
  Row* rows;
  Row spare_site;
  Row spare_row;

  VOXACT_HD void set(std::int64_t link, Row site, Row row) const {
    const bool exists = site != kNoRow && row != kNoRow;
    sites[link] = exists ? site : spare_site;
    rows[link] = exists ? row : spare_row;
  }
};

/// One item per row and corner.
struct LinkRows {
  Locator locator;
  const Row* count;
  PaddedLinks links;
  double* weights;  ///< Null unless corners are matched.

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto row = static_cast<Row>(item / locator.corners);
    const auto found = row < *count ? locator.find(item) : Locator::Found{kNoRow, 0, true};
    // A map that outgrew its capacity has a count of 0, but a full table.
    links.set(item, found.row < *locator.sites.count ? found.row : kNoRow, row);
    if (weights != nullptr) weights[item] = found.weight;
  }
};

/// One item per site.
struct KeepOneLink {
  GroupedLinks by_site;
  bool last;
  PaddedLinks links;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto site = static_cast<Row>(item);
    const Row begin = by_site.targets.begin(site);
    const Row end = by_site.targets.end(site);
    links.set(site, site, begin < end ? by_site.source_at[last ? end - 1 : begin] : kNoRow);
  }
};

/// Each voxel's first point, or the spare one. One item per site, and one for the spare site.
struct ListFirstPoints {
  const Row* first_of;
  const Row* count;
  Row spare_row;
  Row* rows;

  VOXACT_HD void operator()(std::int64_t site, int /*plane*/) const {
    rows[site] = site < *count ? first_of[site] : spare_row;
  }
};

/// Gathers what the host reads after a replay: the counts, and then 1 or 0 for each alarm.
struct CollectStatus {
  const Row* const* counts;
  int count_items;
  const Word64* const* alarms;
  Row* status;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    status[item] =
        item < count_items ? *counts[item] : static_cast<Row>(*alarms[item - count_items] != 0);
  }
};

}  // namespace voxact::detail
