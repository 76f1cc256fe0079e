// The steps that put rows in groups: one for each batch index from 0, or one for all.
#pragma once

#include <cstdint>

#include "core/first_broken.h"
#include "maps/relation_steps.h"

namespace voxact::detail {

/// A list with an entry for each batch index has no more than this.
inline constexpr Row kMaxBatches = 1 << 20;

VOXACT_HD Row count_of(const PaddedRows& rows) {
  return rows.count != nullptr ? *rows.count : rows.bound;
}

struct RowGroups {
  PaddedRows rows;
  bool by_batch;
  const Row* count;  ///< Of groups, on the device.
  std::uint32_t spare;

  /// The spare one for a row that is in none.
  [[nodiscard]] VOXACT_HD std::uint32_t of(std::int64_t row) const {
    if (!rows.has(row)) return spare;
    const double batch = by_batch ? rows.coordinates.load<double>(row) : 0;
    return batch >= 0 && batch < *count ? static_cast<std::uint32_t>(batch) : spare;
  }
};

/// Starts as zeros.
struct BatchesFound {
  FirstBroken bad_row;
  Word64 count;
};

/// One item per row.
struct CountBatches {
  PaddedRows rows;
  BatchesFound* found;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (!rows.has(row)) return;
    const auto batch = rows.coordinates.load<double>(row);
    if (!is_int32(batch) || batch < 0 || batch >= kMaxBatches) return found->bad_row.report(row);
    raise_to(&found->count, static_cast<Word64>(batch) + 1);
  }
};

/// Writes (batch, 0, ...) for each group. One item per row of the bound, and at least one.
struct ListBatches {
  const BatchesFound* found;  ///< Null: there is one group.
  Row bound;
  int width;
  Row* coordinates;
  SiteHeader* header;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto count = found != nullptr ? static_cast<Row>(found->count) : 1;
    const bool good = count <= bound && (found == nullptr || found->bad_row.complement == 0);
    if (item == 0) *header = {good ? 0 : ~Word64{0}, good ? count : 0, 0};
    for (int lane = 0; item < bound && lane < width; ++lane)
      coordinates[item * width + lane] = lane == 0 ? static_cast<Row>(item) : 0;
  }
};

/// One item per row of the bound.
struct ListRowGroups {
  RowGroups groups;
  Row* group_of;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    group_of[row] = static_cast<Row>(groups.of(row));
  }
};

}  // namespace voxact::detail
