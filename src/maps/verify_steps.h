// The rules of verification. They trust nothing in the layout, and read no index before it has
// been checked against its bound.
#pragma once

#include <array>
#include <cstdint>

#include "maps/layout.h"
#include "maps/order_steps.h"
#include "maps/pair_rule.h"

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
  bool bounded;       ///< Whether the outputs were made within `bounds`.
  Bounds bounds;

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
    verdict->figures.sample.add(used);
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

  /// `row_at` and `position_of` invert each other, no row is outside the bounds that it was made
  /// within, and no mask names an offset past the last.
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
      if (bounded && !bounds.holds(sides.output[position])) {
        return verdict->report(FaultKind::kOutOfBounds, {-1, position, position, position});
      }
    }
    const int valid_bits = layout.volume % kWordBits;
    const std::uint32_t last = layout.mask(position / kGroupRows, layout.words - 1);
    if (valid_bits != 0 && last >> valid_bits != 0) {
      verdict->report(FaultKind::kBrokenLayout, {-1, position, position, last});
    }
  }
};

/// The position of an output row, or kNoRow if the layout names one that does not exist.
VOXACT_HD Row checked_position(const MapLayout& layout, std::int64_t row) {
  const Row position = layout.position_of[row];
  return position >= 0 && position < layout.positions ? position : kNoRow;
}

/// The rest of the standard level, for a map with a rule: it has no pair that the rule leaves out.
/// What cannot be read is CheckEntries' to report. One item per output row and mask word.
struct CheckRule {
  MapSides sides;
  RuleView rule;
  MapLayout layout;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t item, int word) const {
    if (item >= *sides.output.count) return;
    const auto row = static_cast<Row>(item);
    const Row position = checked_position(layout, row);
    if (position == kNoRow) return;
    const Site own = sides.output[row];
    std::uint32_t left = layout.mask(position / kGroupRows, word);
    for (; left != 0; left &= left - 1) {
      const int offset = word * kWordBits + lowest_bit(left);
      const Row input = offset < layout.volume ? layout.entry(position, offset) : kNoRow;
      if (input < 0 || input >= *sides.input.count) continue;
      const auto objection = rule.objection(input, sides.input[input], row, own);
      if (objection == RuleView::Objection::kNone) continue;
      verdict->report(objection == RuleView::Objection::kOutside ? FaultKind::kOutOfBounds
                                                                 : FaultKind::kWrongNeighbour,
                      {offset, row, row, input});
    }
  }
};

/// The full level, first half: each row finds the first row of its site, which without repeats is
/// itself. So a lookup that finds nothing can be believed.
struct CheckSites {
  SiteSetView sites;
  RowList first_rows;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (row >= *sites.count) return;
    const Row found = sites.table.find(sites[row]);
    if (found == kNoRow || found > row || found != first_rows[row]) {
      verdict->report(FaultKind::kBrokenLayout, {-1, row, row, found});
    }
  }
};

/// The full level, second half: no pair is missing. It goes from inputs to outputs through every
/// offset, the opposite way to the builders and with none of their shortcuts. Items are inputs, and
/// the outputs that no lookup finds since they repeat a site.
struct CheckComplete {
  MapSides sides;
  RuleView rule;
  MapLayout layout;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t item, int offset) const {
    const auto own = static_cast<Row>(item);
    if (own < *sides.input.count) {
      Site site = sides.input[own];
      const bool fits = sides.deltas.move<-1>(site, sides.deltas[offset]);
      require(offset, own, fits ? sides.output.table.find(site) : kNoRow);
    }
    if (own < *sides.output.count && rule.first_output[own] != own) {
      Site site = sides.output[own];
      if (!sides.deltas.move<1>(site, sides.deltas[offset])) return;
      const bool itself = rule.rule.reads_itself && site == sides.output[own];
      require(offset, itself ? own + rule.rule.own_shift : sides.input.table.find(site), own);
    }
  }

 private:
  VOXACT_HD void require(int offset, Row input, Row row) const {
    if (input == kNoRow || row == kNoRow) return;
    if (!rule.allows(input, sides.input[input], row, sides.output[row])) return;
    const Row position = checked_position(layout, row);
    if (position == kNoRow || layout.input_at(position, offset) != input) {
      verdict->report(FaultKind::kMissingPair, {offset, row, row, input});
    }
  }
};

/// Counts a map's pairs, and copies its verdict beside them. One item per group, or one; one plane
/// per offset.
struct TallyPairs {
  /// Starts as zeros.
  struct Tally {
    std::array<Word64, 32> pairs;  ///< In parts, so that few atomics meet.
    Word64 faults;
    MapFigures figures;
  };

  VerifiedLayout map;
  const Verdict* verdict;
  Tally* tally;

  VOXACT_HD void operator()(std::int64_t group, int offset) const {
    if (group == 0 && offset == 0) {
      tally->faults = verdict->faults;
      tally->figures = verdict->figures;
    }
    if (group * kGroupRows >= round_up(*map.live_rows, kTileRows) || !map.uses(group, offset))
      return;
    const Row* const inputs = map.entries_of(group, offset);
    int pairs = 0;
    for (int lane = 0; lane < kGroupRows; ++lane) pairs += inputs[lane] != kNoRow ? 1 : 0;
    atomic_add(&tally->pairs[group % 32], pairs);
  }
};

/// Gathers counts and verdicts, so that the host reads them all in one wait. One item for each.
struct GatherOutcomes {
  /// One of the two.
  struct Source {
    const Row* count;
    const Verdict* verdict;
  };
  struct Outcome {
    Row count;
    Row faults;  ///< Not a bool, whose padding would be copied to the host unwritten.
    MapFigures figures;
  };

  std::array<Source, 32> sources;
  Outcome* outcomes;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto [count, verdict] = sources[item];
    outcomes[item] = count != nullptr
                         ? Outcome{*count, 0, {}}
                         : Outcome{0, static_cast<Row>(verdict->faults), verdict->figures};
  }
};

}  // namespace voxact::detail
