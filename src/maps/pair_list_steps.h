// The steps that list a verified map's pairs, offset by offset and with no gaps.
#pragma once

#include <array>
#include <cstdint>

#include "core/first_broken.h"
#include "core/segments.h"
#include "maps/layout.h"

namespace voxact::detail {

struct alignas(8) Pair {
  Row input;
  Row output;
};

/// Within an offset, pairs are in the order of their output rows. Unlike positions, those follow
/// the cloud through space, so offsets that are read side by side share rows in the cache.
struct PairsByOffset {
  const Pair* pairs;
  Segments offsets;
  /// Otherwise only the starts are exact, and the other lengths of `offsets` are bounds.
  bool counted = true;
};

/// Of runs of kRunRows output rows.
struct PairNumbers {
  static constexpr int kRunRows = 64;

  Word64* present;  ///< [offset][run]: a bit for each row that has a pair there. Starts as zeros.
  Row* ends;        ///< [offset][run]: its pairs, and after a scan where they end.
  std::int64_t runs;

  [[nodiscard]] VOXACT_HD std::int64_t place(int offset, Row row) const {
    return offset * runs + row / kRunRows;
  }
};

/// One item per position.
struct MarkPresent {
  VerifiedLayout map;
  PairNumbers numbers;

  VOXACT_HD void operator()(std::int64_t position, int /*plane*/) const {
    const Row row = map.live_row_at(position);
    if (row == kNoRow) return;
    map.for_each_input(position, [&](int offset, Row /*input*/) {
      atomic_or(numbers.present + numbers.place(offset, row),
                Word64{1} << row % PairNumbers::kRunRows);
    });
  }
};

/// One item for each kRuns runs, so that few atomics meet on a total; one plane per offset.
struct CountRunPairs {
  static constexpr int kRuns = 8;

  PairNumbers numbers;
  Word64* totals;  ///< [offset]; starts as zeros.

  VOXACT_HD void operator()(std::int64_t item, int offset) const {
    const std::int64_t first = offset * numbers.runs + item * kRuns;
    const std::int64_t left = numbers.runs - item * kRuns;
    std::array<int, kRuns> counts;
    VOXACT_UNROLL
    for (int i = 0; i < kRuns; ++i)
      counts[i] = i < left ? count_bits(numbers.present[first + i]) : 0;
    int total = 0;
    VOXACT_UNROLL
    for (int i = 0; i < kRuns; ++i) {
      if (i < left) numbers.ends[first + i] = counts[i];
      total += counts[i];
    }
    if (total > 0) atomic_add(totals + offset, total);
  }
};

/// Finds where each offset's pairs start, for lists whose length the host does not know. If they
/// outgrow their room, they are left empty. One item.
struct StartOffsets {
  const Word64* totals;
  int volume;
  Row room;
  Row* starts;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t /*item*/, int /*plane*/) const {
    Word64 all = 0;
    for (int offset = 0; offset < volume; ++offset) all += totals[offset];
    const bool fits = all <= static_cast<Word64>(room);
    if (!fits) broken->report(room);
    Row start = starts[0] = 0;
    for (int offset = 0; offset < volume; ++offset)
      starts[offset + 1] = start += fits ? static_cast<Row>(totals[offset]) : 0;
  }
};

/// One item per position.
struct WritePairs {
  VerifiedLayout map;
  PairNumbers numbers;
  Pair* pairs;
  Row count;

  VOXACT_HD void operator()(std::int64_t position, int /*plane*/) const {
    const Row output = map.live_row_at(position);
    if (output == kNoRow) return;
    map.for_each_input(position, [&](int offset, Row input) {
      const std::int64_t place = numbers.place(offset, output);
      const Word64 from_here = numbers.present[place] >> output % PairNumbers::kRunRows;
      const Row pair = numbers.ends[place] - count_bits(from_here);
      if (pair >= 0 && pair < count) pairs[pair] = {input, output};
    });
  }
};

/// Each pair is the verified map's at its offset, and comes after the one before it. The `items`
/// take the pairs in turn.
struct CheckListedPairs {
  VerifiedLayout map;
  PairsByOffset lists;
  Row items;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Row count = lists.offsets.begin(lists.offsets.count);
    const Row output_rows = *map.live_rows;
    for (std::int64_t place = item; place < count; place += items) {
      const auto [input, output] = lists.pairs[place];
      const Row offset = lists.offsets.containing(static_cast<Row>(place));
      const bool good =
          output >= 0 && output < output_rows && input != kNoRow &&
          map.input_at(map.position(output), offset) == input &&
          (place == lists.offsets.begin(offset) || lists.pairs[place - 1].output < output);
      if (!good) broken->report(place);
    }
  }
};

/// Empties lists that failed their check, so that nothing follows them. One item per start.
struct SealPairs {
  const FirstBroken* broken;
  Row* starts;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (broken->complement != 0) starts[item] = 0;
  }
};

}  // namespace voxact::detail
