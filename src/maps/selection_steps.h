// The steps that choose some rows, by a mask or by their scores, and that join the rows of several
// coordinate maps.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/first_broken.h"
#include "maps/group_steps.h"
#include "maps/link_steps.h"

namespace voxact::detail {

/// One item per row of the bound.
struct MarkMasked {
  PaddedRows rows;
  ConstMatrix mask;
  Row* marks;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    marks[row] = rows.has(row) && mask.load<double>(row) != 0 ? 1 : 0;
  }
};

/// What puts rows in order: their group, then their score, and then their number.
struct Ranking {
  /// The words of a key, from the least significant. Only a float64 score has a low word.
  enum Word : std::uint8_t { kLow, kHigh, kGroup };

  RowGroups groups;
  ConstMatrix scores;
  bool largest;

  [[nodiscard]] VOXACT_HD std::uint32_t word(Word which, Row row) const {
    if (which == kGroup) return groups.of(row);
    return static_cast<std::uint32_t>(score_key(row) >> (which == kHigh ? 32 : 0));
  }

  [[nodiscard]] VOXACT_HD bool precedes(Row first, Row second) const {
    if (groups.of(first) != groups.of(second)) return groups.of(first) < groups.of(second);
    if (score_key(first) != score_key(second)) return score_key(first) < score_key(second);
    return first < second;
  }

 private:
  /// The best score has the least key. As in torch, NaN is above all, and the two zeros are equal.
  [[nodiscard]] VOXACT_HD Word64 score_key(Row row) const {
    constexpr Word64 kSign = Word64{1} << 63;
    const auto score = scores.load<double>(row);
    const Word64 bits = scores.dtype == DType::kFloat64
                            ? reinterpret_bits<Word64>(score)
                            : Word64{reinterpret_bits<std::uint32_t>(scores.load<float>(row))}
                                  << 32;
    const Word64 rising = std::isnan(score) ? ~Word64{0} : score < 0 ? ~bits : bits | kSign;
    return largest ? ~rising : rising;
  }
};

/// Rows in an order that is not verified yet: the row at place i is `earlier[moves[i]]`.
struct Reordering {
  RowList earlier;
  RowList moves;

  /// kNoRow for an entry that is out of range.
  [[nodiscard]] VOXACT_HD Row at(Row place, Row rows) const {
    const Row from = moves[place];
    const Row row = from >= 0 && from < rows ? earlier[from] : kNoRow;
    return row >= 0 && row < rows ? row : kNoRow;
  }
};

/// Writes an order out, with one word of each row's key. One item per place.
struct KeyRanks {
  Ranking ranking;
  Ranking::Word word;
  Reordering order;
  Row* row_at;
  std::uint32_t* keys;

  VOXACT_HD void operator()(std::int64_t place, int /*plane*/) const {
    const Row rows = count_of(ranking.groups.rows);
    if (place >= rows) return;
    const Row row = row_at[place] = order.at(static_cast<Row>(place), rows);
    keys[place] = row != kNoRow ? ranking.word(word, row) : 0;
  }
};

/// Checks that each place holds a row that ranks after the one before it, so the order is the only
/// right one, and marks the first places of each group. One item per place.
struct MarkBest {
  Ranking ranking;
  Reordering order;
  const std::uint32_t* group_at;  ///< Null where all rows are in one group.
  ConstMatrix wanted;             ///< By group.
  Row* marks;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto place = static_cast<Row>(item);
    const Row rows = count_of(ranking.groups.rows);
    marks[place] = 0;
    if (place >= rows) return;
    const Row row = order.at(place, rows);
    const Row before = place > 0 ? order.at(place - 1, rows) : row;
    if (row == kNoRow || before == kNoRow || (place > 0 && !ranking.precedes(before, row)))
      return broken->report(place);
    const std::uint32_t group = ranking.groups.of(row);
    if (group_at != nullptr && group_at[place] != group) return broken->report(place);
    if (group == ranking.groups.spare) return;
    const Row first = group_at != nullptr ? first_not_below(group_at, rows, group) : 0;
    marks[place] = place - first + 1 <= wanted.load<double>(group) ? 1 : 0;
  }
};

/// From the scan of the marks, lists where each chosen row came from and where each row went. A
/// list has its other side's bound for "none". One item per place, and at least one.
struct ListChosen {
  PaddedRows rows;
  Reordering order;
  const Row* chosen_so_far;
  Row bound;  ///< Of the chosen rows. If there are more, none is chosen.
  Row* source_of;
  Row* chosen_as;
  SiteHeader* header;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto place = static_cast<Row>(item);
    const Row total = rows.bound > 0 ? chosen_so_far[rows.bound - 1] : 0;
    const Row count = total <= bound ? total : 0;
    if (place == 0) *header = {total <= bound ? 0 : ~Word64{0}, count, 0};
    if (place >= count && place < bound) source_of[place] = rows.bound;
    if (place >= rows.bound) return;
    const Row row = rows.has(place) ? order.at(place, count_of(rows)) : place;
    if (row == kNoRow) return;
    const Row before = place > 0 ? chosen_so_far[place - 1] : 0;
    const bool chosen = chosen_so_far[place] != before && before >= 0 && before < count;
    chosen_as[row] = chosen ? before : bound;
    if (chosen) source_of[before] = row;
  }
};

/// Checks that the two lists undo each other, and copies the chosen rows' coordinates. One item per
/// row of the source's bound.
struct CopyChosen {
  PaddedRows rows;
  int width;
  LinkSide source_of;
  LinkSide chosen_as;
  const Row* count;
  Matrix coordinates;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Row went_to = chosen_as.row_of[item];
    if (went_to < chosen_as.rows - 1 && source_of.row_of[went_to] != item) broken->report(item);
    if (item >= *count) return;
    const Row row = source_of.row_of[item];
    const bool good = row < count_of(rows) && chosen_as.row_of[row] == item;
    if (!good) broken->report(item);
    for (int lane = 0; lane < width; ++lane)
      coordinates.store(item, lane, good ? rows.coordinates.load<double>(row, lane) : 0);
  }
};

/// Stages the rows of each map in turn. One item per row of all their bounds.
struct StageUnited {
  Staging staging;
  const SiteSetView* maps;
  int map_count;
  bool largest_first;  ///< The first of the maps with most rows then goes before the others.

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    int first = 0;
    for (int map = 1; largest_first && map < map_count; ++map)
      first = *maps[map].count > *maps[first].count ? map : first;
    std::int64_t row = item;
    for (int turn = 0; turn < map_count; ++turn) {
      const SiteSetView& map = maps[turn == 0 ? first : turn <= first ? turn - 1 : turn];
      if (row < *map.count) return staging.keep(item, map[row]);
      row -= *map.count;
    }
    staging.skip(item);
  }
};

/// Lists where one of several parts lies, once their rows are put end to end, and copies its
/// coordinates there. One item per row of all their bounds, and at least one.
struct PlacePart {
  const PaddedRows* parts;
  int part_count;
  int part;
  int width;
  Row bound;
  Matrix coordinates;
  Row* source_of;
  Row* placed_as;
  SiteHeader* header;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const PaddedRows& own = parts[part];
    Row first = 0;
    for (int before = 0; before < part; ++before) first += count_of(parts[before]);
    if (item == 0 && part == part_count - 1) *header = {0, first + count_of(own), 0};
    if (item < own.bound) placed_as[item] = own.has(item) ? first + static_cast<Row>(item) : bound;
    if (item >= bound) return;
    const Row row = static_cast<Row>(item) - first;
    const bool is_own = row >= 0 && row < count_of(own);
    source_of[item] = is_own ? row : own.bound;
    for (int lane = 0; is_own && lane < width; ++lane)
      coordinates.store(item, lane, own.coordinates.load<double>(row, lane));
  }
};

/// Finds each site of one map in another. One item per row of the first's bound.
struct FindSites {
  SiteSetView wanted;
  SiteSetView among;
  Row spare;
  Row* row_of;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Row row = item < *wanted.count ? among.table.find(wanted[item]) : kNoRow;
    // A map that outgrew its capacity has a count of 0, but a full table.
    row_of[item] = row != kNoRow && row < *among.count ? row : spare;
  }
};

}  // namespace voxact::detail
