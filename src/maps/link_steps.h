// The steps that copy, group and verify the links of an index map.
#pragma once

#include <cstdint>

#include "core/element.h"
#include "core/first_broken.h"
#include "core/segments.h"

namespace voxact::detail {

/// One side of a list of links.
struct LinkSide {
  RowList row_of;
  Row rows;
};

/// Links in the order of their targets, and within a target in their own order.
struct GroupedLinks {
  Segments targets;
  RowList link_at;
  RowList source_at;
  const double* weights;  ///< By link. Null: 1.
};

/// Checks indices against `rows`. If `kept` is not null it gets a copy, with 0 for a bad one.
struct CheckIndices {
  ConstMatrix indices;
  Row rows;
  Row* kept;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t link, int /*plane*/) const {
    const auto row = indices.load<std::int64_t>(link);
    const bool good = row >= 0 && row < rows;
    if (!good) broken->report(link);
    if (kept != nullptr) kept[link] = good ? static_cast<Row>(row) : 0;
  }
};

/// Starts as zeros.
struct LengthsVerdict {
  FirstBroken broken;
  Word64 total;
};

/// Copies lengths for a scan, and adds them up where no sum can wrap round.
struct CheckLengths {
  static constexpr int kRun = 64;  ///< Lengths for each item, which share an atomic.

  ConstMatrix lengths;
  Row rows;
  Row* kept;
  LengthsVerdict* verdict;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    Word64 total = 0;
    for (std::int64_t row = item * kRun; row < rows && row < (item + 1) * kRun; ++row) {
      const auto length = lengths.load<std::int64_t>(row);
      const bool good = length >= 0 && length <= INT32_MAX;
      if (!good) verdict->broken.report(row);
      kept[row] = good ? static_cast<Row>(length) : 0;
      total += kept[row];
    }
    atomic_add(&verdict->total, total);
  }
};

struct ExpandLengths {
  const Row* ends;
  Row rows;
  Row* row_of;

  VOXACT_HD void operator()(std::int64_t link, int /*plane*/) const {
    row_of[link] = first_not_below(ends, rows, static_cast<Row>(link + 1));
  }
};

/// What the host reads back from a grouping. Starts as zeros.
struct GroupingVerdict {
  FirstBroken broken;
  Word64 longest;
};

/// From the targets in ascending order. Items are places, and targets with one more.
struct ListGroups {
  const std::uint32_t* grouped_targets;
  const Row* link_at;
  RowList source_of;
  Row links;
  Row targets;
  Row* starts;
  Row* source_at;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (item <= targets) {
      starts[item] = first_not_below(grouped_targets, links, static_cast<std::uint32_t>(item));
    }
    if (item < links && link_at[item] >= 0 && link_at[item] < links) {
      source_at[item] = source_of[link_at[item]];
    }
  }
};

/// The segments tile the places, and each holds its own target's links, once each. Items are places
/// and targets.
struct CheckGroups {
  GroupedLinks grouped;
  RowList source_of;
  RowList target_of;
  GroupingVerdict* verdict;
  Row spare = kNoRow;  ///< A target whose length does not count.

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto index = static_cast<Row>(item);
    const bool good = (index >= grouped.targets.count || segment_is_right(index)) &&
                      (index >= grouped.targets.places || place_is_right(index));
    if (!good) verdict->broken.report(item);
  }

 private:
  [[nodiscard]] VOXACT_HD bool segment_is_right(Row target) const {
    const Segments& targets = grouped.targets;
    const Row begin = targets.begin(target);
    const Row end = targets.end(target);
    if (begin < 0 || end < begin || end > targets.places) return false;
    if (target != spare) raise_to(&verdict->longest, end - begin);
    return (target > 0 || begin == 0) && (target + 1 < targets.count || end == targets.places);
  }

  [[nodiscard]] VOXACT_HD bool place_is_right(Row place) const {
    const Row link = grouped.link_at[place];
    if (link < 0 || link >= grouped.targets.places) return false;
    const Row begin = grouped.targets.begin(target_of[link]);
    return grouped.source_at[place] == source_of[link] && begin <= place &&
           place < grouped.targets.end(target_of[link]) &&
           (place == begin || (place > 0 && grouped.link_at[place - 1] < link));
  }
};

/// For a capture. Empties every segment of a grouping that failed, so that nothing follows it,
/// and else the spare one, so that nothing sums it. One item per start.
struct SealGroups {
  const GroupingVerdict* verdict;
  Row spare;
  Row* starts;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (verdict->broken.complement != 0) {
      starts[item] = 0;
    } else if (item == spare + 1) {
      starts[item] = starts[spare];
    }
  }
};

struct ExportRows {
  RowList rows;
  Matrix out;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    out.store(item, 0, rows[item]);
  }
};

struct ExportStarts {
  Segments segments;
  Matrix out;

  VOXACT_HD void operator()(std::int64_t segment, int /*plane*/) const {
    out.store(segment, 0, segments.begin(static_cast<Row>(segment)));
  }
};

}  // namespace voxact::detail
