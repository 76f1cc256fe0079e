// The steps that place a kernel map's rows and pack its entries.
#pragma once

#include <cstdint>

#include "core/element.h"
#include "core/segments.h"
#include "maps/layout.h"

namespace voxact::detail {

/// Steps that go through a group's offsets take this many to a plane, which keeps chains of
/// dependent loads short.
inline constexpr int kPlaneOffsets = 4;

struct KeyRows {
  PairTable pairs;
  const Row* count;
  const std::uint32_t* code_of_offset;
  std::uint32_t* keys;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (row >= *count) return;
    std::uint32_t code = 0;
    for (int word = 0; word < pairs.words; ++word) {
      for (std::uint32_t bits = pairs.mask(row, word); bits != 0; bits &= bits - 1) {
        code |= code_of_offset[word * kWordBits + lowest_bit(bits)];
      }
    }
    // Decoded as a Gray code, so that neighbouring keys differ by one answer.
    VOXACT_UNROLL
    for (int shift = 1; shift < kWordBits; shift *= 2) code ^= code >> shift;
    keys[row] = code;
  }
};

/// The mask of each group of rows, taken in the order of their keys.
struct MaskGroups {
  PairTable pairs;
  const Row* count;
  RowList ranked_rows;
  std::uint32_t* group_masks;

  VOXACT_HD void operator()(std::int64_t rank, int word) const {
    if (rank >= *count) return;
    atomic_or_shared_word(group_masks + rank / kGroupRows * pairs.words + word,
                          pairs.mask(ranked_rows[rank], word));
  }
};

/// Keys that put the tiles with the most offsets first, and those past the count last.
struct KeyTiles {
  static constexpr int kBits = 9;

  const Row* count;
  const std::uint32_t* group_masks;
  int words;
  std::uint32_t* keys;

  VOXACT_HD void operator()(std::int64_t tile, int /*plane*/) const {
    static_assert(kTileRows == 2 * kGroupRows);
    constexpr int kLast = (1 << kBits) - 1;
    const std::uint32_t* const masks = group_masks + 2 * tile * words;
    int weight = tile * kTileRows < *count ? 1 : 0;
    for (int word = 0; word < words; ++word)
      weight += count_bits(masks[word] | masks[words + word]);
    keys[tile] = weight < kLast ? kLast - weight : 0;
  }
};

/// Writes the layout. One item per position; one plane per kPlaneOffsets offsets.
struct PackEntries {
  PairTable pairs;
  const Row* count;
  RowList ranked_rows;
  RowList ranked_tiles;
  const std::uint32_t* group_masks;
  MapLayout layout;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    const auto position = static_cast<Row>(item);
    const Row rank = ranked_tiles[position / kTileRows] * kTileRows + position % kTileRows;
    const int first = plane * kPlaneOffsets;
    const int word = first / kWordBits;
    const int shift = first % kWordBits;
    const std::uint32_t mask = group_masks[std::int64_t{rank} / kGroupRows * pairs.words + word];
    if (shift == 0 && position % kGroupRows == 0) layout.mask(position / kGroupRows, word) = mask;
    const std::uint32_t used = mask >> shift & ((1U << kPlaneOffsets) - 1);
    if (used == 0 && plane != 0) return;

    const Row row = rank < *count ? ranked_rows[rank] : kNoRow;
    const std::uint32_t present = row == kNoRow ? 0 : pairs.mask(row, word) >> shift;
    std::array<Row, kPlaneOffsets> inputs;
    VOXACT_UNROLL
    for (int bit = 0; bit < kPlaneOffsets; ++bit) {
      inputs[bit] = (present >> bit & 1U) != 0 ? pairs.input_of(first + bit, row) : kNoRow;
    }
    VOXACT_UNROLL
    for (int bit = 0; bit < kPlaneOffsets; ++bit) {
      if ((used >> bit & 1U) == 0) continue;
      layout.entries_of(position / kGroupRows, first + bit)[position % kGroupRows] = inputs[bit];
    }
    if (plane != 0) return;
    layout.row_at[position] = row;
    if (row != kNoRow) layout.position_of[row] = position;
  }
};

struct ExportTable {
  VerifiedLayout layout;
  Matrix out;

  VOXACT_HD void operator()(std::int64_t row, int offset) const {
    out.store(offset, row, layout.input_at(layout.position_of[row], offset));
  }
};

}  // namespace voxact::detail
