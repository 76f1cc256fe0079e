// A kernel map as kernels see it.
#pragma once

#include <array>
#include <cstdint>

#include "core/portable.h"
#include "maps/sites.h"
#include "voxact/verify.h"

namespace voxact::detail {

/// Output rows are placed at *positions*: rows with like neighbours together, heavy tiles first.
inline constexpr int kGroupRows = 64;  ///< The positions that share a mask of offsets.
inline constexpr int kTileRows = 128;  ///< The positions that move as one, and the unit of padding.
inline constexpr int kWordBits = 32;
inline constexpr int kFaultKinds = static_cast<int>(FaultKind::kOutOfBounds) + 1;

/// An offset's bit in its word of a mask.
VOXACT_HD std::uint32_t bit_of(int offset) { return 1U << (offset & (kWordBits - 1)); }

struct MapLayout {
  /// The number of output rows, or 0 once verification has failed. Kernels stop at this count,
  /// rounded up to kTileRows.
  const Row* live_rows;
  Row* row_at;           ///< [position]; kNoRow for padding.
  Row* position_of;      ///< [output row]
  std::uint32_t* masks;  ///< [group][word]: the offsets that some row of the group uses.
  /// [group][offset][kGroupRows]: input rows or kNoRow. Offsets outside the group's mask are
  /// neither written nor read.
  Row* entries;
  int volume;
  int words;
  Row positions;  ///< How many there is memory for.
  /// Position p holds row p, which reads input row p at the one offset. The four arrays are null.
  bool identity = false;

  [[nodiscard]] VOXACT_HD std::uint32_t& mask(std::int64_t group, int word) const {
    return masks[group * words + word];
  }
  [[nodiscard]] VOXACT_HD Row* entries_of(std::int64_t group, int offset) const {
    return entries + (group * volume + offset) * kGroupRows;
  }

  // The rest serves an identity too.
  [[nodiscard]] VOXACT_HD std::uint32_t used(std::int64_t group, int word) const {
    return identity ? 1 : mask(group, word);
  }
  [[nodiscard]] VOXACT_HD bool uses(std::int64_t group, int offset) const {
    return (used(group, offset / kWordBits) & bit_of(offset)) != 0;
  }
  /// For an offset that the position's group uses.
  [[nodiscard]] VOXACT_HD Row entry(std::int64_t position, int offset) const {
    return identity ? row(position)
                    : entries_of(position / kGroupRows, offset)[position % kGroupRows];
  }
  [[nodiscard]] VOXACT_HD Row row(std::int64_t position) const {
    if (!identity) return row_at[position];
    return position < *live_rows ? static_cast<Row>(position) : kNoRow;
  }
  [[nodiscard]] VOXACT_HD Row position(std::int64_t row) const {
    return identity ? static_cast<Row>(row) : position_of[row];
  }
  /// The input row that `position` reads at `offset`, or kNoRow.
  [[nodiscard]] VOXACT_HD Row input_at(Row position, int offset) const {
    return uses(position / kGroupRows, offset) ? entry(position, offset) : kNoRow;
  }
  /// The output row at `position`; kNoRow for padding, and past the live rows.
  [[nodiscard]] VOXACT_HD Row live_row_at(std::int64_t position) const {
    return position < round_up(*live_rows, kTileRows) ? row(position) : kNoRow;
  }
  /// Calls `visit(offset, input row)` for each pair of a live `position`, by rising offset.
  template <class Visit>
  VOXACT_HD void for_each_input(std::int64_t position, const Visit& visit) const {
    if (identity) return visit(0, static_cast<Row>(position));
    const std::int64_t group = position / kGroupRows;
    for (int word = 0; word < words; ++word) {
      for (std::uint32_t bits = mask(group, word); bits != 0; bits &= bits - 1) {
        const int offset = word * kWordBits + lowest_bit(bits);
        const Row input = entries_of(group, offset)[position % kGroupRows];
        if (input != kNoRow) visit(offset, input);
      }
    }
  }
};

/// A layout that went through the verifier, which alone can make one.
class VerifiedLayout : public MapLayout {
  friend class CheckedMap;
  explicit VerifiedLayout(const MapLayout& layout) : MapLayout(layout) {}
};

/// The two sides of a map, and what its offsets mean.
struct MapSides {
  SiteSetView input;
  SiteSetView output;
  SiteArray deltas;

  /// For sides that are known to be narrow: code that uses this copy is compiled for one quad.
  [[nodiscard]] VOXACT_HD MapSides narrow() const {
    MapSides sides = *this;
    sides.input.table.sites.wide = sides.output.table.sites.wide = sides.deltas.wide = false;
    return sides;
  }
};

/// Where a fault is. Of one kind, the lowest (offset, place) is reported.
struct FaultSite {
  int offset;
  std::int64_t place;
  std::int64_t row;
  std::int64_t value;
};

/// The offsets that a group of rows uses, each of which adds to a convolution's work.
struct Density {
  double mean;
  int most;
};

/// Counts the offsets of some groups, spread evenly over a map.
struct DensitySample {
  static constexpr int kMostGroups = 256;

  std::uint32_t groups;
  std::uint32_t offsets;
  Word64 most;

  VOXACT_HD void add(int used) {
    atomic_add(&groups, 1);
    atomic_add(&offsets, used);
    atomic_max(&most, used);
  }
  [[nodiscard]] Density density() const {
    return {groups > 0 ? static_cast<double>(offsets) / groups : 0, static_cast<int>(most)};
  }
};

/// What the host keeps of a verdict with no fault.
struct MapFigures {
  DensitySample sample;
  Word64 orphans;  ///< Where pairs come from the parent index: the fine rows with no parent.
};

/// What verification found.
struct Verdict {
  static constexpr int kPieceBits = 16;
  static constexpr int kValuePieces = 4;
  static constexpr int kPieces = 6;

  /// The first fault of a kind. Its value and row are cut into pieces that each sit below the same
  /// (offset, place) key, so that independent atomic maxima of the complements agree on one fault.
  struct Record {
    Word64 count;
    std::array<Word64, kPieces> pieces;

    [[nodiscard]] FaultSite first() const {
      std::array<Word64, 2> parts = {};
      for (int piece = 0; piece < kPieces; ++piece) {
        parts[piece / kValuePieces] |= (~pieces[piece] & 0xffffU)
                                       << piece % kValuePieces * kPieceBits;
      }
      return {.offset = static_cast<int>(~pieces[0] >> 48) - 1,
              .place = static_cast<std::uint32_t>(~pieces[0] >> kPieceBits),
              .row = static_cast<Row>(parts[1]),
              .value = static_cast<std::int64_t>(parts[0])};
    }
  };

  Row live_rows;
  Row unused;
  Word64 faults;  ///< 1 if there are any.
  MapFigures figures;
  std::array<Record, kFaultKinds> records;

  static VOXACT_HD Verdict fresh(Row rows) {
    return {.live_rows = rows, .unused = 0, .faults = 0, .figures = {}, .records = {}};
  }

  VOXACT_HD void report(FaultKind kind, const FaultSite& site) {
    Record& record = records[static_cast<int>(kind)];
    const Word64 key = static_cast<Word64>(site.offset + 1) << 48 |
                       Word64{static_cast<std::uint32_t>(site.place)} << kPieceBits;
    for (int piece = 0; piece < kPieces; ++piece) {
      const auto part = static_cast<Word64>(piece < kValuePieces ? site.value : site.row);
      atomic_max(&record.pieces[piece],
                 ~(key | (part >> piece % kValuePieces * kPieceBits & 0xffffU)));
    }
    atomic_add(&record.count, 1);
    raise_to(&faults, 1);
    atomic_clear(&live_rows);
  }
};

/// `count` is on the device, or null where the host knows that every item is live.
VOXACT_HD bool is_past(const Row* count, std::int64_t item) {
  return count != nullptr && item >= *count;
}

/// What each group and tile of ranked rows uses, before the tiles are placed.
struct GroupTable {
  std::uint32_t* masks;  ///< [group][word]
  /// [tile]: the offsets that each of its groups lacks, added up. As a stable key it puts the heavy
  /// tiles first, and those past the count last.
  std::uint32_t* unused;
  int volume;

  [[nodiscard]] VOXACT_HD int most_unused() const { return kTileRows / kGroupRows * volume; }
};

/// The pairs of a map as they are found, before its rows are placed.
struct PairTable {
  std::uint32_t* row_masks;  ///< [output row][word]
  Row* inputs;               ///< [offset][output row]; defined only where the row's mask says.
  Row rows;                  ///< How many there is memory for.
  int words;

  /// False if the pair was there already.
  VOXACT_HD bool add(int offset, Row input, Row output) const {  // NOLINT(modernize-use-nodiscard)
    const std::uint32_t bit = bit_of(offset);
    if ((atomic_or(&mask(output, offset / kWordBits), bit) & bit) != 0) return false;
    input_of(offset, output) = input;
    return true;
  }

  /// For a pair that only one thread can find; it does not wait for the atomic's answer.
  VOXACT_HD void add_unique(int offset, Row input, Row output) const {
    atomic_or(&mask(output, offset / kWordBits), bit_of(offset));
    input_of(offset, output) = input;
  }

  [[nodiscard]] VOXACT_HD std::uint32_t& mask(std::int64_t row, int word) const {
    return row_masks[row * words + word];
  }
  [[nodiscard]] VOXACT_HD Row& input_of(std::int64_t offset, Row output) const {
    return inputs[offset * rows + output];
  }
};

}  // namespace voxact::detail
