// The steps that find a kernel map's pairs.
#pragma once

#include <array>
#include <cstdint>

#include "maps/layout.h"
#include "maps/pair_rule.h"

namespace voxact::detail {

/// Clears everything that later steps accumulate into. One item per position, or more.
struct BeginMap {
  /// A small kernel's constants travel here too, which saves a launch.
  struct Upload {
    std::array<Quad, 34> quads;
    int count = 0;
    Quad* to = nullptr;
  };

  PairTable pairs;
  GroupTable groups;
  Verdict* verdict;
  const Row* output_count;
  Upload upload;

  VOXACT_HD void operator()(std::int64_t item, int word) const {
    if (item < upload.count && word == 0) upload.to[item] = upload.quads[item];
    if (item < pairs.rows) pairs.mask(item, word) = 0;
    if (item % kGroupRows == 0 && pairs.rows > 0) {
      groups.masks[item / kGroupRows * pairs.words + word] = 0;
      if (item % kTileRows == 0 && word == 0)
        groups.unused[item / kTileRows] = groups.most_unused();
    }
    if (item == 0 && word == 0) *verdict = Verdict::fresh(*output_count);
  }
};

/// Looks up each output row's neighbours. One plane per run of offsets.
struct ProbePairs {
  static constexpr int kLongestRun = 8;

  MapSides sides;
  PairTable pairs;
  const Row* count;
  int offsets;  ///< How many are probed.
  int run;      ///< 2, 4 or 8.
  /// For a symmetric kernel from a map onto itself, its volume: only the first half of the offsets
  /// is probed, and each hit also gives the opposite pair. Otherwise 0.
  int mirrored_volume;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    if (is_past(count, item)) return;
    const auto row = static_cast<Row>(item);
    sides.deltas.wide ? probe(sides, row, plane * run) : probe(sides.narrow(), row, plane * run);
  }

 private:
  VOXACT_HD void probe(const MapSides& both, Row row, int first) const {
    const Site own = both.output[row];
    std::uint32_t likely = 0;
    VOXACT_UNROLL
    for (int bit = 0; bit < kLongestRun; ++bit) {
      if (bit % 2 == 0 && bit >= run) break;
      // With no branch on the data, the loads are in flight together.
      const Quad delta = both.deltas.first_quad(first + bit < offsets ? first + bit : 0);
      likely |= static_cast<std::uint32_t>(both.input.filter.may_hold(own.quads[0], delta)) << bit;
    }
    if (offsets - first < run) likely &= (1U << (offsets - first)) - 1;
    std::uint32_t found = 0;
    for (; likely != 0; likely &= likely - 1) {
      const int offset = first + lowest_bit(likely);
      const int opposite = mirrored_volume - 1 - offset;
      Site site = own;
      if (!both.deltas.move<1>(site, both.deltas[offset])) continue;
      const Row neighbour = opposite == offset ? row : both.input.table.find(site);
      if (neighbour == kNoRow) continue;
      pairs.input_of(offset, row) = neighbour;
      found |= bit_of(offset);
      if (opposite > offset) pairs.add_unique(opposite, row, neighbour);
    }
    if (found != 0) atomic_or(&pairs.mask(row, first / kWordBits), found);
  }
};

/// Where windows are the cells of the coarse grid, each fine row has one pair: with its parent.
struct LinkParents {
  SiteSetView fine;
  SiteSetView coarse;
  const Row* parent_of;
  Site fine_stride;
  Site coarse_stride;
  Site place;    ///< What an index on each lane counts for in an offset's number.
  bool upwards;  ///< The fine rows are the outputs.
  bool cropped;  ///< A fine row may have no parent, since the coarse ones have bounds.
  PairTable pairs;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (item >= *fine.count) return;
    const auto row = static_cast<Row>(item);
    const Row parent = parent_of[row];
    if (cropped && parent == kNoRow) return atomic_add(&verdict->figures.orphans, 1);
    if (parent < 0 || parent >= *coarse.count) {
      return verdict->report(FaultKind::kBrokenLayout, {-1, row, row, parent});
    }
    const Site site = fine[row];
    int offset = 0;
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      if (coarse_stride[lane] == fine_stride[lane]) continue;
      const int size = coarse_stride[lane] / fine_stride[lane];
      const int index = site[lane] / fine_stride[lane] % size;
      offset += (index < 0 ? index + size : index) * place[lane];
    }
    upwards ? pairs.add_unique(offset, parent, row) : pairs.add_unique(offset, row, parent);
  }
};

/// Drops the neighbours that a rule leaves out, and gives each row its own pair where the rule has
/// one. Only maps with a rule run it. One item per output row, and one plane per mask word.
struct ApplyRule {
  MapSides sides;
  RuleView rule;
  PairTable pairs;
  int centre;  ///< The offset at which a row reads itself, or -1.

  VOXACT_HD void operator()(std::int64_t item, int word) const {
    if (item >= *sides.output.count) return;
    const auto row = static_cast<Row>(item);
    const Site own = sides.output[row];
    std::uint32_t kept = pairs.mask(row, word);
    for (std::uint32_t left = kept; left != 0; left &= left - 1) {
      const int offset = word * kWordBits + lowest_bit(left);
      // The pair was found at this site, which saves loading it.
      Site neighbour = own;
      sides.deltas.move<1>(neighbour, sides.deltas[offset]);
      if (!rule.allows(pairs.input_of(offset, row), neighbour, row, own)) kept &= ~bit_of(offset);
    }
    if (centre >= 0 && centre / kWordBits == word) {
      kept |= bit_of(centre);
      pairs.input_of(centre, row) = row + rule.rule.own_shift;
    }
    pairs.mask(row, word) = kept;
  }
};

}  // namespace voxact::detail
