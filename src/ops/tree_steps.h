// Reduces each segment of a list, however long, in an order that depends only on the list.
//
// A node of level 1 holds the sum of an aligned run of places, and a node of each level above that
// of an aligned run of nodes. Nodes exist only where their run lies within one segment. A segment's
// sum is then its ragged ends at each level.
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

  /// How many places a node of the next level covers.
  [[nodiscard]] VOXACT_HD std::int64_t span() const {
    return std::int64_t{1} << (leaf_bits + kFanBits * levels);
  }

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Word64* const longest = segments.found_longest;
    if (!finishing && longest != nullptr && *longest < static_cast<Word64>(span())) return;
    const PackOfRow at(item, packs);
    const auto index = static_cast<Row>(at.row);
    const Row first = finishing ? segments.begin(index) : static_cast<Row>(index * span());
    const Row segment = finishing ? index : segments.containing(first);
    const Row last = finishing ? segments.end(segment) : static_cast<Row>(first + span());
    if (!finishing && last > segments.end(segment)) return;

    const auto scope = term.begin(segment, at.pack);
    Sum sum = {};
    for (Row level = 0, begin = first, end = last; begin < end; ++level) {
      const int bits = level == 0 ? leaf_bits : kFanBits;
      const Row inner_begin = (begin + (1 << bits) - 1) >> bits;
      const Row inner_end = end >> bits;
      const bool top = level == levels || inner_begin >= inner_end;
      VOXACT_KEEP_LOOP
      for (int side = 0; side < (top ? 1 : 2); ++side) {
        const Row from = side == 0 ? begin : inner_end << bits;
        const Row to = side == 0 && !top ? inner_begin << bits : end;
        level == 0 ? add_places(scope, sum, from, to)
                   : add_nodes(nodes[level - 1] + at.pack, sum, from, to);
      }
      if (top) break;
      begin = inner_begin;
      end = inner_end;
    }
    if (finishing) {
      term.finish(scope, sum, last - first);
    } else {
      nodes[levels][item] = sum;
    }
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
