// The steps that list a verified map's pairs, offset by offset and with no gaps.
#pragma once

#include <cstdint>

#include "core/first_broken.h"
#include "core/segments.h"
#include "maps/layout.h"

namespace voxact::detail {

struct alignas(8) Pair {
  Row input;
  Row output;
};

/// Within an offset, pairs are in the order of their outputs' positions.
struct PairsByOffset {
  const Pair* pairs;
  Segments offsets;
};

/// For each group and offset, a bit for each position that has a pair there.
struct FindPresent {
  VerifiedLayout map;
  Word64* present;

  VOXACT_HD void operator()(std::int64_t group, int offset) const {
    static_assert(kGroupRows == 64);
    Word64 bits = 0;
    if (map.uses(group, offset)) {
      const Row* const inputs = map.entries_of(group, offset);
      for (int lane = 0; lane < kGroupRows; ++lane) bits |= Word64{inputs[lane] != kNoRow} << lane;
    }
    present[group * map.volume + offset] = bits;
  }
};

struct PairNumbers {
  const Word64* present;  ///< [group][offset]
  Row* ends;              ///< [offset][group]: its pairs, and after a scan where they end.
  std::int64_t groups;
  int volume;
};

struct CountGroupPairs {
  PairNumbers numbers;
  Word64* totals;  ///< [offset]; starts as zeros.

  VOXACT_HD void operator()(std::int64_t group, int offset) const {
    const int count = count_bits(numbers.present[group * numbers.volume + offset]);
    numbers.ends[offset * numbers.groups + group] = count;
    if (count > 0) atomic_add(totals + offset, count);
  }
};

/// One item per position.
struct WritePairs {
  VerifiedLayout map;
  PairNumbers numbers;
  Pair* pairs;
  Row count;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto position = static_cast<Row>(item);
    const std::int64_t group = position / kGroupRows;
    const Row output = map.row_at[position];
    map.for_each_input(position, [&](int offset, Row input) {
      const Word64 from_here =
          numbers.present[group * map.volume + offset] >> position % kGroupRows;
      const Row pair = numbers.ends[offset * numbers.groups + group] - count_bits(from_here);
      if (pair >= 0 && pair < count) pairs[pair] = {input, output};
    });
  }
};

/// Each pair is the verified map's at its offset, and comes after the one before it.
struct CheckListedPairs {
  VerifiedLayout map;
  PairsByOffset lists;
  Row output_rows;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Pair pair = lists.pairs[item];
    const Row offset = lists.offsets.containing(static_cast<Row>(item));
    const Row position = position_of(pair);
    const bool good =
        position != kNoRow && pair.input != kNoRow &&
        map.input_at(position, offset) == pair.input &&
        (item == lists.offsets.begin(offset) || position_of(lists.pairs[item - 1]) < position);
    if (!good) broken->report(item);
  }

 private:
  [[nodiscard]] VOXACT_HD Row position_of(Pair pair) const {
    return pair.output >= 0 && pair.output < output_rows ? map.position_of[pair.output] : kNoRow;
  }
};

}  // namespace voxact::detail
