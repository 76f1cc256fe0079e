// The rules of verification. They trust nothing in the layout, and read no index before it has
// been checked against its bound.
#pragma once

#include <cstdint>

#include "maps/layout.h"
#include "maps/order_steps.h"

namespace voxact::detail {

/// Checks that `site.value` is the input row that output `site.row` should read at `site.offset`.
VOXACT_HD bool check_pair(const MapSides& sides, const FaultSite& site, Verdict* verdict) {
  FaultKind kind = FaultKind::kInputOutOfRange;
  if (site.value >= 0 && site.value < *sides.input.count) {
    const Site found = sides.input[site.value];
    Site wanted = sides.output[site.row];
    if (sides.deltas.move<1>(wanted, sides.deltas[site.offset]) && found == wanted) return true;
    kind = found[0] == wanted[0] ? FaultKind::kWrongNeighbour : FaultKind::kOtherSample;
  }
  verdict->report(kind, site);
  return false;
}

/// The standard level: every array that a kernel follows. Items and planes as in PackEntries.
struct CheckEntries {
  MapSides sides;
  MapLayout layout;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    const auto position = static_cast<Row>(item);
    const Row rows = *sides.output.count;
    if (position >= round_up(rows, kTileRows)) return;
    const Row group = position / kGroupRows;
    const Row row = layout.row_at[position];
    if (plane == 0) check_placement(position, row, rows);
    if (row < kNoRow || row >= rows) return;

    const int first = plane * kPlaneOffsets;
    const std::uint32_t used = layout.mask(group, first / kWordBits) >> first % kWordBits;
    std::array<Row, kPlaneOffsets> inputs;
    VOXACT_UNROLL
    for (int bit = 0; bit < kPlaneOffsets; ++bit) {
      const bool read = (used >> bit & 1U) != 0 && first + bit < layout.volume;
      inputs[bit] = read ? layout.entries_of(group, first + bit)[position % kGroupRows] : kNoRow;
    }
    VOXACT_UNROLL
    for (int bit = 0; bit < kPlaneOffsets; ++bit) {
      if (inputs[bit] == kNoRow) continue;
      if (row == kNoRow) {
        verdict->report(FaultKind::kBrokenLayout, {first + bit, position, row, inputs[bit]});
      } else {
        check_pair(sides, {first + bit, row, row, inputs[bit]}, verdict);
      }
    }
  }

 private:
  /// `row_at` and `position_of` invert each other, and no mask names an offset past the last.
  VOXACT_HD void check_placement(Row position, Row row, Row rows) const {
    if (row != kNoRow && (row < 0 || row >= rows || layout.position_of[row] != position)) {
      return verdict->report(FaultKind::kBrokenLayout, {-1, position, position, row});
    }
    // This item also answers for the output row that has its number.
    if (position < rows) {
      const Row place = layout.position_of[position];
      if (place < 0 || place >= round_up(rows, kTileRows) || layout.row_at[place] != position) {
        return verdict->report(FaultKind::kBrokenLayout, {-1, position, position, place});
      }
    }
    const int valid_bits = layout.volume % kWordBits;
    const std::uint32_t last = layout.mask(position / kGroupRows, layout.words - 1);
    if (valid_bits != 0 && last >> valid_bits != 0) {
      verdict->report(FaultKind::kBrokenLayout, {-1, position, position, last});
    }
  }
};

/// The full level, first half: each row finds itself. So the rows are distinct, and a lookup that
/// finds nothing can be believed.
struct CheckSites {
  SiteSetView sites;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (row >= *sites.count) return;
    const Row found = sites.table.find(sites[row]);
    if (found != row) verdict->report(FaultKind::kBrokenLayout, {-1, row, row, found});
  }
};

/// The full level, second half: no pair is missing. It goes from inputs to outputs through every
/// offset, the opposite way to the builders and with none of their shortcuts.
struct CheckComplete {
  MapSides sides;
  MapLayout layout;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t input, int offset) const {
    if (input >= *sides.input.count) return;
    Site site = sides.input[input];
    if (!sides.deltas.move<-1>(site, sides.deltas[offset])) return;
    const Row row = sides.output.table.find(site);
    if (row == kNoRow) return;
    const Row position = layout.position_of[row];
    if (position < 0 || position >= layout.positions ||
        layout.input_at(position, offset) != input) {
      verdict->report(FaultKind::kMissingPair, {offset, row, row, input});
    }
  }
};

}  // namespace voxact::detail
