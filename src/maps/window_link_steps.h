// The steps that link the rows of a large window, at a cost that follows its pairs.
//
// Outputs are put in blocks of the window's size, apart by their place between the lattice's
// offsets. The outputs that read an input then lie in at most two blocks on each axis.
#pragma once

#include <cstdint>

#include "maps/lattice.h"
#include "maps/link_steps.h"
#include "maps/site_steps.h"

namespace voxact::detail {

VOXACT_HD std::int64_t spacing_of(const Lattice& lattice, int lane) {
  const std::int64_t pitch = lattice.pitch[lane];
  return pitch < 0 ? -pitch : pitch;
}

/// It lies between 0 and the coordinate, or within one pitch of 0.
VOXACT_HD std::int64_t block_of(const Lattice& lattice, int lane, std::int64_t coordinate) {
  if (lattice.size[lane] == 1) return coordinate;
  const std::int64_t spacing = spacing_of(lattice, lane);
  return floor_div(coordinate, spacing * lattice.size[lane]) * spacing +
         floor_mod(coordinate, spacing);
}

struct StageBlocks {
  Staging staging;
  SiteSetView outputs;
  Lattice lattice;
  Bounds bounds;  ///< An output outside them is in no block.

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (row >= *outputs.count) return staging.skip(row);
    Site site = outputs[row];
    if (!bounds.holds(site)) return staging.skip(row);
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      site[lane] = static_cast<std::int32_t>(block_of(lattice, lane, site[lane]));
    }
    staging.keep(row, site);
  }
};

struct WindowSides {
  SiteSetView input;
  SiteSetView output;
  Lattice lattice;
  RuleView rule;
};

/// Counts some of the pairs without visiting any. In blocks of half the window's size, all outputs
/// in the block at the middle of an input's reach read that input. One item per input row.
struct CountSurePairs {
  WindowSides sides;
  Lattice halved;
  SiteSetView blocks;
  Segments members;
  Word64* total;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto input = static_cast<Row>(item);
    Site block = sides.input[input];
    if (sides.rule.first_input[input] != input || !sides.rule.rule.inputs.holds(block)) return;
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      const std::int64_t middle = block[lane] - halved.delta(lane, halved.size[lane] - 1);
      const std::int64_t own = block_of(halved, lane, middle);
      if (!fits_int32(own)) return;
      block[lane] = static_cast<std::int32_t>(own);
    }
    const Row found = blocks.table.find(block);
    if (found != kNoRow && found < members.count) atomic_add(total, members.length(found));
  }
};

/// An item is an input row and one of the 2^dimension blocks round it.
struct BlockSearch {
  WindowSides sides;
  SiteSetView blocks;
  GroupedLinks members;
  int dimension;

  /// Calls `visit(input row, output row)` for each of the item's pairs, by rising output row.
  template <class Visit>
  VOXACT_HD void for_each_pair(std::int64_t item, const Visit& visit) const {
    const auto input = static_cast<Row>(item >> dimension);
    if (input >= *sides.input.count) return;
    const Lattice& lattice = sides.lattice;
    const Site site = sides.input[input];
    Site block = site;
    // The outputs that read this input lie from `low` to `high`.
    Site low;
    Site high;
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      if (lane > dimension) continue;
      const std::int64_t one = site[lane] - lattice.delta(lane, 0);
      const std::int64_t other = site[lane] - lattice.delta(lane, lattice.size[lane] - 1);
      const std::int64_t from = one < other ? one : other;
      const std::int64_t to = one < other ? other : one;
      const bool upper = (item >> (lane - 1) & 1) != 0;
      const std::int64_t lower_block = block_of(lattice, lane, from);
      const std::int64_t own = upper ? block_of(lattice, lane, to) : lower_block;
      if ((upper && own == lower_block) || !fits_int32(own)) return;
      if (from > INT32_MAX || to < INT32_MIN) return;
      block[lane] = static_cast<std::int32_t>(own);
      low[lane] = fits_int32(from) ? static_cast<std::int32_t>(from) : INT32_MIN;
      high[lane] = fits_int32(to) ? static_cast<std::int32_t>(to) : INT32_MAX;
    }
    const Row found = blocks.table.find(block);
    if (found == kNoRow || found >= members.targets.count) return;
    const Row end = members.targets.end(found);
    for (Row place = members.targets.begin(found); place < end; ++place) {
      const Row output = members.source_at[place];
      const Site candidate = sides.output[output];
      bool inside = true;
      VOXACT_UNROLL
      for (int lane = 1; lane < kLanes; ++lane) {
        inside &= candidate[lane] >= low[lane] && candidate[lane] <= high[lane];
      }
      if (inside && sides.rule.allows(input, site, output, candidate)) visit(input, output);
    }
  }
};

struct CountWindowPairs {
  BlockSearch search;
  Row* counts;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    Row count = 0;
    search.for_each_pair(item, [&](Row /*input*/, Row /*output*/) { ++count; });
    counts[item] = count;
  }
};

/// Links by rising input row. Those past the total, which only a capture has, join the spare rows.
struct WindowLinks {
  Row* inputs;
  Row* outputs;
  Row capacity;
  const Word64* total;

  /// None, if there is no room for all.
  [[nodiscard]] VOXACT_HD Row live() const {
    return *total <= static_cast<Word64>(capacity) ? static_cast<Row>(*total) : 0;
  }
};

/// Items are those of the search, and links.
struct WriteWindowPairs {
  BlockSearch search;
  std::int64_t searches;
  const Row* ends;
  WindowLinks links;
  Row spare_input;
  Row spare_output;
  FirstBroken* overflow;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Row live = links.live();
    if (item == 0 && static_cast<Word64>(live) != *links.total) overflow->report(0);
    if (item >= live && item < links.capacity) {
      links.inputs[item] = spare_input;
      links.outputs[item] = spare_output;
    }
    if (item >= searches || live == 0) return;
    Row link = item > 0 ? ends[item - 1] : 0;
    if (link == ends[item]) return;
    search.for_each_pair(item, [&](Row input, Row output) {
      if (link < 0 || link >= live) return;
      links.inputs[link] = input;
      links.outputs[link++] = output;
    });
  }
};

/// The standard level: each link joins rows that exist, at one of the window's offsets, and the
/// inputs rise, which is what settles a maximum's ties. One item per link.
struct CheckWindowLinks {
  WindowSides sides;
  WindowLinks links;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t link, int /*plane*/) const {
    if (link < links.live() && !is_right(link)) broken->report(link);
  }

 private:
  [[nodiscard]] VOXACT_HD bool is_right(std::int64_t link) const {
    const Row input = links.inputs[link];
    const Row output = links.outputs[link];
    if (input < 0 || input >= *sides.input.count || output < 0 || output >= *sides.output.count) {
      return false;
    }
    const Site from = sides.input[input];
    const Site to = sides.output[output];
    return sides.lattice.joins(from, to) && sides.rule.allows(input, from, output, to) &&
           (link == 0 || links.inputs[link - 1] <= input);
  }
};

/// The full level: each output has as many links as it has neighbours, and none twice. It counts
/// them with no blocks, through every offset or every input. One item per output row.
struct CheckWindowsComplete {
  WindowSides sides;
  GroupedLinks by_output;
  Site place;  ///< What an index on each lane counts for in an offset's number.
  int volume;  ///< 0 where the inputs are fewer.
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto output = static_cast<Row>(item);
    const Site site = sides.output[output];
    Row neighbours = 0;
    for (Row turn = 0; turn < (volume > 0 ? volume : *sides.input.count); ++turn) {
      const Row input = volume > 0 ? input_at(turn, output, site) : turn;
      if (input == kNoRow) continue;
      const Site from = sides.input[input];
      if (sides.lattice.joins(from, site) && sides.rule.allows(input, from, output, site)) {
        ++neighbours;
      }
    }
    bool right = neighbours == by_output.targets.length(output);
    for (Row at = by_output.targets.begin(output) + 1; at < by_output.targets.end(output); ++at) {
      right &= by_output.source_at[at - 1] < by_output.source_at[at];
    }
    if (!right) broken->report(output);
  }

 private:
  [[nodiscard]] VOXACT_HD Row input_at(int offset, Row output, const Site& own) const {
    Site site = own;
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      const std::int64_t coordinate =
          own[lane] + sides.lattice.delta(lane, offset / place[lane] % sides.lattice.size[lane]);
      if (!fits_int32(coordinate)) return kNoRow;
      site[lane] = static_cast<std::int32_t>(coordinate);
    }
    return sides.rule.rule.reads_itself && site == own ? output : sides.input.table.find(site);
  }
};

}  // namespace voxact::detail
