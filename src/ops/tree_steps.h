// Reduces each segment of a list, however long, in an order that depends only on that segment. So a
// voxel's sum has the same bits in a tile as in the whole scene.
//
// A node of level 1 holds the sum of a run of places, and a node of each level above that of a run
// of nodes. Runs start at their segment's beginning. A run holds exactly one place that is a
// multiple of its length, which gives its node a number. A segment's sum is then that of its
// highest nodes, and of what is left over at each level below.
#pragma once

#include <array>
#include <cstdint>

#include "core/packs.h"
#include "core/segments.h"

namespace voxact::detail {

/// `Term` says what is summed, a pack of columns at a time:
///   Sum                           starts as `{}`, and has `absorb(other)`
///   begin(segment, pack)          gives a scope: what the next four need of the segment
///   follow(place)                 reads the place's indices
///   load(scope, indices)          starts reading its features
///   add(scope, sum, loaded)
///   finish(scope, sum, length)
template <class Term>
struct ReduceTree {
  using Sum = typename Term::Sum;
  static constexpr int kFanBits = 5;
  static constexpr int kMostLevels = 6;

  Term term;
  Segments segments;
  int packs;
  int leaf_bits;   ///< A node of level 1 covers 2^leaf_bits places.
  int levels = 0;  ///< How many are made.
  /// Items are the packs of segments; until then, of the next level's nodes.
  bool finishing = false;
  std::array<Sum*, kMostLevels> nodes = {};

  /// A node of `level` covers 2^bits places.
  [[nodiscard]] VOXACT_HD int bits(int level) const { return leaf_bits + kFanBits * (level - 1); }
  /// A level costs a launch, which pays once it replaces a few rounds of loads.
  [[nodiscard]] VOXACT_HD bool uses(int level, std::int64_t length) const {
    return length >> bits(level) >= 2;
  }

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Word64* const longest = segments.found_longest;
    const int next = levels + 1;
    if (!finishing && longest != nullptr && !uses(next, static_cast<std::int64_t>(*longest)))
      return;
    const PackOfRow at(item, packs);
    const auto index = static_cast<Row>(at.row);
    const Row segment = finishing ? index : segments.containing(index << bits(next));
    const Row start = segments.begin(segment);
    const Row length = segments.end(segment) - start;
    // These count from the segment's beginning.
    Row first = finishing ? 0 : (index - first_node(start, next)) << bits(next);
    if (!finishing && (!uses(next, length) || length - first < 1 << bits(next))) return;
    const Row last = finishing ? length : first + (1 << bits(next));

    const auto scope = term.begin(segment, at.pack);
    Sum sum = {};
    VOXACT_KEEP_LOOP
    for (int level = uses(1, length) ? levels : 0; level > 0; --level) {
      if (!uses(level, length)) continue;
      const Row base = first_node(start, level);
      add_nodes(nodes[level - 1] + at.pack, sum, base + (first >> bits(level)),
                base + (last >> bits(level)));
      first = last >> bits(level) << bits(level);
    }
    add_places(scope, sum, start + first, start + last);
    if (finishing) {
      term.finish(scope, sum, length);
    } else {
      nodes[levels][item] = sum;
    }
  }

  /// The number of the first node of `level` in a segment that begins at `start`.
  [[nodiscard]] VOXACT_HD Row first_node(Row start, int level) const {
    return static_cast<Row>((start + (std::int64_t{1} << bits(level)) - 1) >> bits(level));
  }

 private:
  /// Loads that are in flight together.
  static constexpr int kBatch = 4;

  template <class Scope>
  VOXACT_HD void add_places(const Scope& scope, Sum& sum, Row from, Row to) const {
    VOXACT_KEEP_LOOP
    for (; from < to; from += kBatch) {
      std::array<decltype(term.follow(0)), kBatch> indices = {};
      std::array<decltype(term.load(scope, indices[0])), kBatch> loaded = {};
      VOXACT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (from + i < to) indices[i] = term.follow(from + i);
      }
      VOXACT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (from + i < to) loaded[i] = term.load(scope, indices[i]);
      }
      VOXACT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (from + i < to) term.add(scope, sum, loaded[i]);
      }
    }
  }

  VOXACT_HD void add_nodes(const Sum* column, Sum& sum, std::int64_t from, Row to) const {
    VOXACT_UNROLL_BY_4
    for (; from < to; ++from) sum.absorb(column[from * packs]);
  }
};

/// The Sum of a Term that adds.
template <class E>
struct Total {
  Values<E> values;

  VOXACT_HD void absorb(const Total& other) { values.add(other.values); }
};

}  // namespace voxact::detail
