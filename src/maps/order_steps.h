// The steps that place a kernel map's rows and pack its entries.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/element.h"
#include "core/segments.h"
#include "maps/layout.h"

namespace voxact::detail {

/// Deals the offsets of each mask word out to planes, in turn.
class OffsetPlanes {
 public:
  static constexpr int kBatch = 4;
  using Batch = std::array<int, kBatch>;

  /// More planes shorten the heaviest group's chain of loads, which a small map waits for. Fewer
  /// leave fewer threads with nothing to do.
  explicit OffsetPlanes(const MapLayout& layout)
      : shift_(shift_for(layout)),
        every_nth_(~0U / ((1U << (1 << shift_)) - 1)),
        words_(layout.words) {}

  [[nodiscard]] VOXACT_HD int count() const { return words_ << shift_; }
  [[nodiscard]] VOXACT_HD int word(int plane) const { return plane >> shift_; }
  [[nodiscard]] VOXACT_HD std::uint32_t share(int plane) const {
    return every_nth_ << (plane - (word(plane) << shift_));
  }

  /// Removes the lowest bits, whose loads can then be in flight together. -1 stands for none.
  static VOXACT_HD Batch take(std::uint32_t& bits) {
    Batch batch;
    VOXACT_UNROLL
    for (int& bit : batch) {
      bit = bits != 0 ? lowest_bit(bits) : -1;
      bits &= bits - 1;
    }
    return batch;
  }

 private:
  static int shift_for(const MapLayout& layout) {
    constexpr std::int64_t kBusyThreads = 1 << 18;
    int shift = 0;
    while (kBatch << shift < std::min(layout.volume, +kWordBits) &&
           std::int64_t{layout.positions} << (shift + 1) <= kBusyThreads) {
      ++shift;
    }
    return shift;
  }

  int shift_;
  std::uint32_t every_nth_;
  int words_;
};

struct KeyRows {
  PairTable pairs;
  const Row* count;
  const Quad* codes;  ///< Of four offsets each.
  int volume;
  std::uint32_t* keys;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (!is_past(count, row)) keys[row] = keys_of<1>({static_cast<Row>(row)})[0];
  }

  /// No load waits for another.
  template <int kRows>
  [[nodiscard]] VOXACT_HD std::array<std::uint32_t, kRows> keys_of(
      const std::array<Row, kRows>& rows) const {
    std::array<std::uint32_t, kRows> found = {};
    for (int word = 0; word < pairs.words; ++word) {
      std::array<std::uint32_t, kRows> bits;
      VOXACT_UNROLL
      for (int at = 0; at < kRows; ++at) bits[at] = pairs.mask(rows[at], word);
      VOXACT_UNROLL
      for (int bit = 0; bit < kWordBits; bit += 4) {
        const int offset = word * kWordBits + bit;
        const Quad four = offset < volume ? codes[offset / 4] : Quad{};
        VOXACT_UNROLL
        for (int at = 0; at < kRows; ++at) found[at] |= chosen(four, bits[at] >> bit);
      }
    }
    // Decoded as a Gray code, so that neighbouring keys differ by one answer.
    VOXACT_UNROLL
    for (std::uint32_t& code : found) {
      VOXACT_UNROLL
      for (int shift = 1; shift < kWordBits; shift *= 2) code ^= code >> shift;
    }
    return found;
  }

 private:
  static VOXACT_HD std::uint32_t chosen(const Quad& four, std::uint32_t bits) {
    std::uint32_t code = 0;
    VOXACT_UNROLL
    for (int i = 0; i < 4; ++i) code |= (bits >> i & 1U) != 0 ? four.lanes[i] : 0;
    return code;
  }
};

/// The mask of each group of rows, taken in the order of their keys.
struct MaskGroups {
  PairTable pairs;
  const Row* count;
  RowList ranked_rows;
  GroupTable groups;

  VOXACT_HD void operator()(std::int64_t rank, int word) const {
    if (is_past(count, rank)) return;
    const std::uint32_t added = atomic_or_shared_word(
        groups.masks + rank / kGroupRows * pairs.words + word, pairs.mask(ranked_rows[rank], word));
    if (added != 0) atomic_subtract(groups.unused + rank / kTileRows, count_bits(added));
  }
};

/// Writes the layout. One item per position.
struct PackEntries {
  PairTable pairs;
  const Row* count;
  RowList ranked_rows;
  RowList ranked_tiles;
  const std::uint32_t* group_masks;
  MapLayout layout;
  OffsetPlanes planes;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    const auto position = static_cast<Row>(item);
    const Row group = position / kGroupRows;
    const Row rank = ranked_tiles[position / kTileRows] * kTileRows + position % kTileRows;
    const int word = planes.word(plane);
    const std::uint32_t mask = group_masks[std::int64_t{rank} / kGroupRows * pairs.words + word];
    const Row row = rank >= pairs.rows || is_past(count, rank) ? kNoRow : ranked_rows[rank];
    const std::uint32_t share = planes.share(plane);
    if ((share & 1U) != 0 && position % kGroupRows == 0) layout.mask(group, word) = mask;
    if (plane == 0) layout.row_at[position] = row;
    if (plane == 0 && row != kNoRow) layout.position_of[row] = position;

    std::uint32_t left = mask & share;
    const std::uint32_t present = row == kNoRow || left == 0 ? 0 : pairs.mask(row, word);
    Row* const entries = layout.entries_of(group, word * kWordBits) + position % kGroupRows;
    VOXACT_KEEP_LOOP
    while (left != 0) {
      const OffsetPlanes::Batch bits = OffsetPlanes::take(left);
      std::array<Row, OffsetPlanes::kBatch> inputs;
      VOXACT_UNROLL
      for (int i = 0; i < OffsetPlanes::kBatch; ++i) {
        const bool has = bits[i] >= 0 && (present & bit_of(bits[i])) != 0;
        inputs[i] = has ? pairs.input_of(word * kWordBits + bits[i], row) : kNoRow;
      }
      VOXACT_UNROLL
      for (int i = 0; i < OffsetPlanes::kBatch; ++i) {
        if (bits[i] >= 0) entries[bits[i] * kGroupRows] = inputs[i];
      }
    }
  }
};

struct ExportTable {
  VerifiedLayout layout;
  Matrix out;

  VOXACT_HD void operator()(std::int64_t row, int offset) const {
    out.store(offset, row, layout.input_at(layout.position(row), offset));
  }
};

}  // namespace voxact::detail
