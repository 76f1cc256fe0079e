// The rules of verification. They trust nothing in the layout, and read no index before it has
// been checked against its bound.
#pragma once

#include <array>
#include <cstdint>

#include "maps/layout.h"
#include "maps/order_steps.h"

namespace voxact::detail {

/// Whether `offset` leads from one site to the other.
VOXACT_HD bool joins(const SiteArray& deltas, int offset, Site output, const Site& input) {
  return deltas.move<1>(output, deltas[offset]) && output == input;
}

/// Checks that `site.value` is the input row that output `site.row` should read at `site.offset`.
VOXACT_HD bool check_pair(const MapSides& sides, const FaultSite& site, Verdict* verdict) {
  FaultKind kind = FaultKind::kInputOutOfRange;
  if (site.value >= 0 && site.value < *sides.input.count) {
    const Site input = sides.input[site.value];
    const Site output = sides.output[site.row];
    if (joins(sides.deltas, site.offset, output, input)) return true;
    kind = input[0] == output[0] ? FaultKind::kWrongNeighbour : FaultKind::kOtherSample;
  }
  verdict->report(kind, site);
  return false;
}

/// The standard level: every array that a kernel follows. One item per position.
struct CheckEntries {
  MapSides sides;
  MapLayout layout;
  Verdict* verdict;
  OffsetPlanes planes;
  Row sampled_every;  ///< Positions: a power of two, and whole groups.

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    const auto position = static_cast<Row>(item);
    const Row rows = *sides.output.count;
    if (position >= round_up(rows, kTileRows)) return;
    const Row group = position / kGroupRows;
    const Row row = layout.row_at[position];
    const int first = planes.word(plane) * kWordBits;
    std::uint32_t left = layout.mask(group, planes.word(plane)) & planes.share(plane);
    if (plane == 0 && (position & (sampled_every - 1)) == 0 && position < rows) sample(group);
    if (plane == planes.count() - 1) check_placement(position, row, rows);
    if (row < kNoRow || row >= rows) return;

    if (layout.volume - first < kWordBits) left &= bit_of(layout.volume) - 1;
    const Row* const entries = layout.entries_of(group, first) + position % kGroupRows;
    if (left != 0 && row != kNoRow && !sides.deltas.wide)
      left = not_right(sides.narrow(), row, first, entries, left);
    VOXACT_KEEP_LOOP
    for (; left != 0; left &= left - 1) {
      const int offset = first + lowest_bit(left);
      const Row input = entries[lowest_bit(left) * kGroupRows];
      if (input == kNoRow) continue;
      if (row == kNoRow) {
        verdict->report(FaultKind::kBrokenLayout, {offset, position, row, input});
      } else {
        check_pair(sides, {offset, row, row, input}, verdict);
      }
    }
  }

 private:
  VOXACT_HD void sample(Row group) const {
    int used = 0;
    VOXACT_KEEP_LOOP
    for (int word = 0; word < layout.words; ++word) used += count_bits(layout.mask(group, word));
    verdict->sample.add(used);
  }

  /// Those of `bits` whose entries `check_pair` would refuse, found with many loads in flight.
  static VOXACT_HD std::uint32_t not_right(const MapSides& both, Row row, int first,
                                           const Row* entries, std::uint32_t bits) {
    const Site own = both.output[row];
    const Row count = *both.input.count;
    std::uint32_t wrong = 0;
    VOXACT_KEEP_LOOP
    while (bits != 0) {
      const OffsetPlanes::Batch batch = OffsetPlanes::take(bits);
      std::array<Row, OffsetPlanes::kBatch> inputs;
      std::array<Site, OffsetPlanes::kBatch> sites;
      VOXACT_UNROLL
      for (int i = 0; i < OffsetPlanes::kBatch; ++i)
        inputs[i] = batch[i] >= 0 ? entries[batch[i] * kGroupRows] : kNoRow;
      VOXACT_UNROLL
      for (int i = 0; i < OffsetPlanes::kBatch; ++i) {
        if (inputs[i] >= 0 && inputs[i] < count) sites[i] = both.input[inputs[i]];
      }
      VOXACT_UNROLL
      for (int i = 0; i < OffsetPlanes::kBatch; ++i) {
        if (inputs[i] == kNoRow) continue;
        const bool in_range = inputs[i] >= 0 && inputs[i] < count;
        if (!in_range || !joins(both.deltas, first + batch[i], own, sites[i]))
          wrong |= bit_of(batch[i]);
      }
    }
    return wrong;
  }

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
