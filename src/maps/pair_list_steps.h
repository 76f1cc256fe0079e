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
  static constexpr int kBatch = 8;  ///< Offsets whose entries a thread loads together.

  std::uint32_t* masks;  ///< [word][live row]: the offsets at which it has a pair.
  Word64* present;       ///< [offset][run]: a bit for each row that has a pair there.
  Row* ends;             ///< [offset][run]: its pairs, and after a scan where they end.
  std::int64_t runs;

  [[nodiscard]] VOXACT_HD std::uint32_t& mask(int word, std::int64_t row) const {
    return masks[word * runs * kRunRows + row];
  }
  [[nodiscard]] VOXACT_HD std::int64_t place(int offset, Row row) const {
    return offset * runs + row / kRunRows;
  }
};

/// One item per position; one plane per word.
struct MaskRows {
  VerifiedLayout map;
  PairNumbers numbers;

  VOXACT_HD void operator()(std::int64_t position, int word) const {
    const Row row = map.live_row_at(position);
    if (row == kNoRow) return;
    const std::uint32_t used = map.used(position / kGroupRows, word);
    const int offsets = map.volume - word * kWordBits;
    std::uint32_t mask = 0;
    VOXACT_KEEP_LOOP
    for (int first = 0; first < kWordBits && first < offsets; first += PairNumbers::kBatch) {
      std::array<Row, PairNumbers::kBatch> inputs;
      VOXACT_UNROLL
      for (int i = 0; i < PairNumbers::kBatch; ++i) {
        const bool has = (used & bit_of(first + i)) != 0;
        inputs[i] = has ? map.entry(position, word * kWordBits + first + i) : kNoRow;
      }
      VOXACT_UNROLL
      for (int i = 0; i < PairNumbers::kBatch; ++i)
        mask |= inputs[i] != kNoRow ? bit_of(first + i) : 0;
    }
    numbers.mask(word, row) = mask;
  }
};

/// One item per run and offset, so that a warp's threads read the same masks.
struct CountRunPairs {
  PairNumbers numbers;
  const Row* live_rows;
  int volume;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto offset = static_cast<int>(item % volume);
    const auto first = static_cast<Row>(item / volume * PairNumbers::kRunRows);
    const Row left = *live_rows - first;
    const std::uint32_t* const masks = &numbers.mask(offset / kWordBits, first);
    Word64 present = 0;
    VOXACT_UNROLL
    for (int row = 0; row < PairNumbers::kRunRows; ++row) {
      const std::uint32_t mask = row < left ? masks[row] : 0;
      present |= (mask & bit_of(offset)) != 0 ? Word64{1} << row : 0;
    }
    numbers.present[numbers.place(offset, first)] = present;
    numbers.ends[numbers.place(offset, first)] = count_bits(present);
  }
};

/// Finds where each offset's pairs start, and where the last one's end. None is left past `room`.
/// No offset has more than 2^30 pairs, so a sum that wraps round is caught on its way.
struct StartOffsets {
  PairNumbers numbers;
  Row room;
  Row* starts;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t offset, int /*plane*/) const {
    const std::int64_t runs = offset * numbers.runs;
    const Row start = runs > 0 ? numbers.ends[runs - 1] : 0;
    const bool fits = start >= 0 && start <= room;
    if (!fits) broken->report(room);
    starts[offset] = fits ? start : room;
  }
};

/// One item per output row, so that a warp writes adjacent pairs; one plane per batch of offsets.
struct WritePairs {
  VerifiedLayout map;
  PairNumbers numbers;
  Pair* pairs;
  Row room;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    const auto output = static_cast<Row>(item);
    if (output >= *map.live_rows) return;
    const int first = plane * PairNumbers::kBatch;
    const std::uint32_t mask = numbers.mask(first / kWordBits, output);
    const Row position = map.position(output);
    std::array<Row, PairNumbers::kBatch> inputs = {};
    std::array<Row, PairNumbers::kBatch> ends = {};
    std::array<Word64, PairNumbers::kBatch> present = {};
    VOXACT_UNROLL
    for (int i = 0; i < PairNumbers::kBatch; ++i) {
      if ((mask & bit_of(first + i)) == 0) continue;
      inputs[i] = map.entry(position, first + i);
      ends[i] = numbers.ends[numbers.place(first + i, output)];
      present[i] = numbers.present[numbers.place(first + i, output)];
    }
    VOXACT_UNROLL
    for (int i = 0; i < PairNumbers::kBatch; ++i) {
      const Row pair = ends[i] - count_bits(present[i] >> output % PairNumbers::kRunRows);
      if (present[i] != 0 && pair >= 0 && pair < room) pairs[pair] = {inputs[i], output};
    }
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
