// Coordinates and their hash table, as kernels see them.
#pragma once

#include <array>
#include <cstdint>

#include "core/portable.h"

namespace voxact::detail {

inline constexpr int kLanes = 8;

/// Four lanes of a site, moved by one 16-byte access.
struct alignas(16) Quad {
  std::array<std::int32_t, 4> lanes;
};

/// (batch, x, y, ...), padded with zeros. Up to three spatial axes use only the first quad, and
/// are "narrow"; one code path serves every dimension.
struct Site {
  std::array<Quad, 2> quads = {};

  VOXACT_HD std::int32_t& operator[](int lane) { return quads[lane / 4].lanes[lane % 4]; }
  VOXACT_HD std::int32_t operator[](int lane) const { return quads[lane / 4].lanes[lane % 4]; }

  friend VOXACT_HD bool operator==(const Site& a, const Site& b) {
    std::int32_t difference = 0;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) difference |= a[lane] ^ b[lane];
    return difference == 0;
  }
};

constexpr int quads_for(int dimension) { return dimension <= 3 ? 1 : 2; }

VOXACT_HD constexpr bool fits_int32(std::int64_t value) {
  return value == static_cast<std::int32_t>(value);
}

struct SiteArray {
  Quad* quads;
  bool wide;

  VOXACT_HD Site operator[](std::int64_t row) const {
    Site site;
    site.quads[0] = quads[wide ? 2 * row : row];
    if (wide) site.quads[1] = quads[2 * row + 1];
    return site;
  }

  [[nodiscard]] VOXACT_HD Quad first_quad(int row) const { return quads[wide ? 2 * row : row]; }

  VOXACT_HD void set(std::int64_t row, const Site& site) const {
    quads[wide ? 2 * row : row] = site.quads[0];
    if (wide) quads[2 * row + 1] = site.quads[1];
  }

  /// Adds `kSign * delta` to `site`. False if that leaves int32: neighbours never wrap round.
  template <int kSign>
  VOXACT_HD bool move(Site& site, const Site& delta) const {
    std::int32_t overflow = 0;
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      if (lane == 4 && !wide) break;
      const std::int32_t from = site[lane];
      const auto shift = static_cast<std::uint32_t>(delta[lane]);
      site[lane] = static_cast<std::int32_t>(static_cast<std::uint32_t>(from) +
                                             (kSign > 0 ? shift : 0 - shift));
      // The sign flipped, though the shift led away from 0.
      overflow |= (from ^ site[lane]) & (kSign > 0 ? ~(from ^ delta[lane]) : from ^ delta[lane]);
    }
    return overflow >= 0;
  }

  /// Every lane goes through two or more multiplications, so regular keys spread like random ones.
  [[nodiscard]] VOXACT_HD Word64 hash(const Site& site) const {
    const auto mix = [](Word64 state, std::int32_t low, std::int32_t high) {
      state += static_cast<std::uint32_t>(low) | Word64{static_cast<std::uint32_t>(high)} << 32;
      state = (state ^ state >> 29) * 0x9e3779b97f4a7c15ULL;
      return state ^ state >> 32;
    };
    Word64 state = mix(mix(0, site[0], site[1]), site[2], site[3]);
    if (wide) state = mix(mix(state, site[4], site[5]), site[6], site[7]);
    return mix(state, 0, 0);
  }
};

/// Open addressing at load 0.5 or less. A slot holds a hash tag above a row, and a match is
/// confirmed against the coordinate itself, so no two sites are ever confused.
struct SiteTable {
  static constexpr Word64 kEmpty = ~Word64{0};
  static constexpr Word64 kTagBits = kEmpty << 32;
  /// Set while a slot names a candidate, and not yet a row.
  static constexpr Word64 kStaged = Word64{1} << 31;

  struct Insertion {
    std::uint32_t slot;
    Row loser;  ///< The candidate that is now known not to be its site's first, or kNoRow.
  };

  Word64* slots;
  std::uint32_t last_slot;  ///< One less than a power of two.
  SiteArray sites;

  static VOXACT_HD Row row_in(Word64 slot) { return static_cast<Row>(slot & (kStaged - 1)); }
  static VOXACT_HD Word64 entry(Word64 hash, Row row) {
    return (hash & kTagBits) | static_cast<std::uint32_t>(row);
  }

  [[nodiscard]] VOXACT_HD Row find(const Site& site) const {
    const Word64 hash = sites.hash(site);
    for (auto index = static_cast<std::uint32_t>(hash);; ++index) {
      const Word64 slot = slots[index & last_slot];
      if (slot == kEmpty) return kNoRow;
      if (((slot ^ hash) & kTagBits) == 0 && sites[row_in(slot)] == site) return row_in(slot);
    }
  }

  /// The lowest candidate wins a site's slot, whatever the timing of threads. Each of the others is
  /// the loser of exactly one insertion.
  [[nodiscard]] VOXACT_HD Insertion insert(Row candidate) const {
    const Site site = sites[candidate];
    const Word64 hash = sites.hash(site);
    const Word64 mine = entry(hash, candidate) | kStaged;
    for (auto index = static_cast<std::uint32_t>(hash);; ++index) {
      Word64* const slot = slots + (index & last_slot);
      Word64 held = atomic_claim(slot, kEmpty, mine);
      if (held == kEmpty) return {index & last_slot, kNoRow};
      if (((held ^ hash) & kTagBits) == 0 && sites[row_in(held)] == site) {
        if (mine < held) held = atomic_min(slot, mine);
        return {index & last_slot, mine < held ? row_in(held) : candidate};
      }
    }
  }
};

/// Rules out most sites that a table lacks, by their batch index and first three axes. Blocks of
/// 4 x 4 x 4 cells hash to words, in which each cell has a bit, so the neighbours of a row share a
/// few words where the table would scatter them.
struct SiteFilter {
  static constexpr int kSlotsPerWord = 4;
  static constexpr int kAxes = 3;

  struct Bit {
    Word64* word;
    std::uint32_t index;
  };

  Word64* words;
  std::uint32_t word_count;
  std::array<int, kAxes> shifts;  ///< From coordinates to cells.

  /// Of `site + delta`, which may wrap round.
  [[nodiscard]] VOXACT_HD Bit bit_of(const Quad& site, const Quad& delta = {}) const {
    constexpr std::array<std::uint32_t, kAxes> kFactors{0x9e3779b1U, 0x85ebca77U, 0xc2b2ae3dU};
    std::uint32_t hash = static_cast<std::uint32_t>(site.lanes[0]) * 0x27d4eb2fU;
    std::uint32_t index = 0;
    VOXACT_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const std::uint32_t cell = (static_cast<std::uint32_t>(site.lanes[1 + axis]) +
                                  static_cast<std::uint32_t>(delta.lanes[1 + axis])) >>
                                 shifts[axis];
      index = index << 2 | (cell & 3);
      hash += (cell >> 2) * kFactors[axis];
    }
    return {words + (Word64{hash} * word_count >> 32), index};
  }

  VOXACT_HD void add(const Quad& site) const {
    const Bit bit = bit_of(site);
    atomic_or(bit.word, Word64{1} << bit.index);
  }

  [[nodiscard]] VOXACT_HD bool may_hold(const Quad& site, const Quad& delta) const {
    const Bit bit = bit_of(site, delta);
    return (*bit.word >> bit.index & 1) != 0;
  }
};

/// A finished coordinate map.
struct SiteSetView {
  SiteTable table;
  const Row* count;
  SiteFilter filter;

  VOXACT_HD Site operator[](std::int64_t row) const { return table.sites[row]; }
};

}  // namespace voxact::detail
