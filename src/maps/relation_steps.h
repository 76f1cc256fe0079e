// The steps that relate points, samples and dense cells to the rows of a coordinate map.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/first_broken.h"
#include "maps/site_steps.h"
#include "voxact/relations.h"

namespace voxact::detail {

VOXACT_HD bool is_int32(double value) {
  return value >= -0x1p31 && value < 0x1p31 && value == std::floor(value);
}

struct StageKept {
  Staging staging;
  SiteSetView source;
  ConstMatrix keep;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    keep.load<std::int64_t>(row) != 0 ? staging.keep(row, source[row]) : staging.skip(row);
  }
};

/// Copies each candidate's row, with `spare` for none and for those from `spare` on.
struct SpareUnplaced {
  const Row* row_of;
  Row spare;
  Row* out;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Row row = row_of[item];
    out[item] = row == kNoRow || row > spare ? spare : row;
  }
};

/// With the sign bit flipped, unsigned order is the batch indices' own.
inline constexpr std::uint32_t kSignBit = 1U << 31;

/// Rows (batch, x, y, ...), in memory for `bound` of them.
struct PaddedRows {
  ConstMatrix coordinates;
  const Row* count;  ///< On the device; null when it is `bound`.
  Row bound;

  [[nodiscard]] VOXACT_HD bool has(std::int64_t row) const {
    return count == nullptr || row < *count;
  }
};

struct KeySamples {
  PaddedRows rows;
  std::uint32_t* keys;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (!rows.has(row)) return;
    const auto batch = rows.coordinates.load<double>(row);
    keys[row] =
        static_cast<std::uint32_t>(is_int32(batch) ? static_cast<Row>(batch) : 0) ^ kSignBit;
  }
};

struct StageSamples {
  Staging staging;
  PaddedRows rows;
  const std::uint32_t* grouped_keys;

  VOXACT_HD void operator()(std::int64_t place, int /*plane*/) const {
    if (!rows.has(place)) return staging.skip(place);
    // This item also answers for the row that has its number.
    if (!is_int32(rows.coordinates.load<double>(place))) return staging.reject(place);
    if (place > 0 && grouped_keys[place - 1] == grouped_keys[place]) return staging.skip(place);
    Site site;
    site[0] = static_cast<std::int32_t>(grouped_keys[place] ^ kSignBit);
    staging.keep(place, site);
  }
};

/// Each point's candidates for a link: one, or one per corner.
struct PointMatches {
  int corners;
  Row* row_of;
  Row* found;       ///< 1 or 0, and after a scan how many so far.
  double* weights;  ///< Null unless corners are matched.
};

/// Finds the site of an item, which is a point and a corner.
struct Locator {
  struct Found {
    Row row;
    double weight;
    bool is_valid;  ///< Whether the point is.
  };

  SiteSetView sites;
  ConstMatrix points;
  int dimension;
  Site stride;
  Match match;
  int corners;

  [[nodiscard]] VOXACT_HD Found find(std::int64_t item) const {
    const std::int64_t point = item / corners;
    const auto corner = static_cast<int>(item - point * corners);
    const auto batch = points.load<double>(point);
    bool valid = is_int32(batch);
    bool fits = valid;
    double weight = 1;
    Site site;
    site[0] = valid ? static_cast<std::int32_t>(batch) : 0;
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      if (lane > dimension || match == Match::kSample) continue;
      const double cells = points.load<double>(point, lane) / stride[lane];
      const double below = std::floor(cells);
      const bool above = (corner >> (lane - 1) & 1) != 0;
      const double coordinate = (above ? below + 1 : below) * stride[lane];
      weight *= above ? cells - below : 1 - (cells - below);
      valid &= std::isfinite(cells);
      fits &= is_int32(coordinate);
      site[lane] = fits ? static_cast<std::int32_t>(coordinate) : 0;
    }
    return {fits ? sites.table.find(site) : kNoRow, weight, valid};
  }
};

struct LocatePoints {
  Locator locator;
  PointMatches matches;
  FirstBroken* bad_point;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto [row, weight, is_valid] = locator.find(item);
    if (!is_valid) bad_point->report(item / matches.corners);
    matches.row_of[item] = row;
    matches.found[item] = row != kNoRow ? 1 : 0;
    if (matches.weights != nullptr) matches.weights[item] = weight;
  }
};

struct ListMatches {
  PointMatches matches;
  Row* sources;
  Row* targets;
  double* weights;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (matches.row_of[item] == kNoRow) return;
    const Row link = matches.found[item] - 1;
    sources[link] = matches.row_of[item];
    targets[link] = static_cast<Row>(item / matches.corners);
    if (weights != nullptr) weights[link] = matches.weights[item];
  }
};

struct FindCells {
  SiteSetView sites;
  Site origin;
  Site spacing;
  Site shape;
  Row* cell_of;
  FirstBroken* outside;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    const Site site = sites[row];
    std::int64_t cell = 0;
    bool inside = true;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::int64_t distance = std::int64_t{site[lane]} - origin[lane];
      const std::int64_t index = distance / spacing[lane];
      inside &= distance >= 0 && index < shape[lane] && index * spacing[lane] == distance;
      cell = inside ? cell * shape[lane] + index : 0;
    }
    if (!inside) outside->report(row);
    cell_of[row] = static_cast<Row>(cell);
  }
};

}  // namespace voxact::detail
