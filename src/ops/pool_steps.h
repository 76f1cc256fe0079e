// Pooling and its gradient, over the windows of a kernel map or the links of an index map.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "maps/layout.h"
#include "maps/link_steps.h"
#include "ops/tree_steps.h"

namespace voxact::detail {

/// The largest value of each lane, and who gave it. Of equals, and of NaNs, the lowest number wins,
/// so the result does not depend on the order of the offers.
template <class E>
struct Largest {
  using Number = typename Values<E>::Number;
  static constexpr int kWidth = Values<E>::kWidth;

  Values<E> values;
  std::array<Row, kWidth> givers;  ///< One more than the winner's number; 0 for none.

  VOXACT_HD void offer(const Values<E>& offered, Row number) {
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) take(lane, offered[lane], number + 1);
  }

  VOXACT_HD void absorb(const Largest& other) {
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) take(lane, other.values[lane], other.givers[lane]);
  }

  VOXACT_HD void store(const Packed& out, const Matrix& winners, Row row, int pack) const {
    out.store(row, pack, values);
    if (winners.data == nullptr) return;
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      const int column = pack * kWidth + lane;
      if (column < out.columns) winners.at<Row>(row, column) = givers[lane] - 1;
    }
  }

 private:
  VOXACT_HD void take(int lane, Number value, Row giver) {
    const Number held = values[lane];
    const bool larger = value > held || (std::isnan(value) && !std::isnan(held));
    const bool equal = value == held || (std::isnan(value) && std::isnan(held));
    if (givers[lane] == 0 || (giver != 0 && (larger || (equal && giver < givers[lane])))) {
      values[lane] = value;
      givers[lane] = giver;
    }
  }
};

/// What a sum reads, and how it weighs it. A gradient reads the rows that the pooling wrote.
struct Summands {
  ConstPacked features;
  /// For the gradient of a maximum: a lane counts only for the one who won it.
  ConstMatrix winners = {};
  /// Or only where the keys of the row that is read and of the row that is written are equal.
  ConstPacked read_keys = {};
  ConstPacked written_keys = {};

  template <class E>
  [[nodiscard]] VOXACT_HD Values<E> counted(const Pack& loaded, Row row, Row written, int pack,
                                            Row candidate) const {
    const auto values = Values<E>::of(loaded);
    if (read_keys.present()) {
      const auto key = Values<E>::of(read_keys.load<E>(row, pack));
      const auto wanted = Values<E>::of(written_keys.load<E>(written, pack));
      return Values<E>::each(
          [&](int lane) { return key[lane] == wanted[lane] ? values[lane] : 0; });
    }
    if (winners.data == nullptr) return values;
    return Values<E>::each([&](int lane) {
      const int column = pack * Values<E>::kWidth + lane;
      const bool won = column < features.columns && winners.at<Row>(row, column) == candidate;
      return won ? values[lane] : 0;
    });
  }
};

template <class E>
VOXACT_HD Values<E> divided(const Values<E>& sum, Row count) {
  using Number = typename Values<E>::Number;
  return count <= 1
             ? sum
             : Values<E>::each([&](int lane) { return sum[lane] / static_cast<Number>(count); });
}

/// An identity is pooled along links. Code that uses this copy is compiled without that case, which
/// would cost a GPU a third of the threads that fit.
VOXACT_HD VerifiedLayout with_arrays(VerifiedLayout map) {
  map.identity = false;
  return map;
}

/// One item per position.
struct CountInputs {
  VerifiedLayout map;
  Row* counts;

  VOXACT_HD void operator()(std::int64_t position, int /*plane*/) const {
    const Row row = map.live_row_at(position);
    if (row == kNoRow) return;
    Row count = 0;
    map.for_each_input(position, [&](int /*offset*/, Row /*input*/) { ++count; });
    counts[row] = count;
  }
};

/// One item per position and pack.
template <class E>
struct SumWindows {
  VerifiedLayout map;
  Summands summands;
  const Row* divisors;  ///< For the gradient of a mean: by the row that is read.
  bool mean;
  Packed out;
  int packs;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    using Number = typename Values<E>::Number;
    const PackOfRow at(item, packs);
    const Row row = with_arrays(map).live_row_at(at.row);
    if (row == kNoRow) return;
    Values<E> sum = {};
    Row count = 0;
    with_arrays(map).for_each_input(at.row, [&](int /*offset*/, Row input) {
      sum.add(
          summands.counted<E>(summands.features.load<E>(input, at.pack), input, row, at.pack, row),
          divisors != nullptr ? 1 / static_cast<Number>(divisors[input]) : 1);
      ++count;
    });
    out.store(row, at.pack, divided(sum, mean ? count : 1));
  }
};

template <class E>
struct MaxWindows {
  VerifiedLayout map;
  ConstPacked features;
  Packed out;
  Matrix winners;
  int packs;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const PackOfRow at(item, packs);
    const Row row = with_arrays(map).live_row_at(at.row);
    if (row == kNoRow) return;
    Largest<E> largest = {};
    with_arrays(map).for_each_input(at.row, [&](int /*offset*/, Row input) {
      largest.offer(Values<E>::of(features.load<E>(input, at.pack)), input);
    });
    largest.store(out, winners, row, at.pack);
  }
};

/// What the two Terms over links share.
template <class E>
struct LinkTerm {
  struct Scope {
    Row target;
    int pack;
  };
  struct Indices {
    Row source;
    Row link;
  };
  struct Loaded {
    Pack pack;
    Indices indices;
  };

  GroupedLinks links;
  Summands summands;
  Packed out;

  [[nodiscard]] VOXACT_HD Scope begin(Row target, int pack) const { return {target, pack}; }
  [[nodiscard]] VOXACT_HD Indices follow(Row place) const {
    return {links.source_at[place], links.link_at[place]};
  }
  [[nodiscard]] VOXACT_HD Loaded load(const Scope& scope, Indices indices) const {
    return {summands.features.load<E>(indices.source, scope.pack), indices};
  }
};

template <class E>
struct SumLinks : LinkTerm<E> {
  using Sum = Total<E>;
  using typename LinkTerm<E>::Scope;

  /// For the gradient of a mean, the segments of the rows that are read; else of length 1.
  Segments divisors;
  bool mean;

  VOXACT_HD void add(const Scope& scope, Sum& sum,
                     const typename LinkTerm<E>::Loaded& loaded) const {
    using Number = typename Values<E>::Number;
    const auto [source, link] = loaded.indices;
    const double* const weights = this->links.weights;
    Number weight = weights != nullptr ? static_cast<Number>(weights[link]) : 1;
    if (divisors.longest > 1) weight /= static_cast<Number>(divisors.length(source));
    sum.values.add(
        this->summands.template counted<E>(loaded.pack, source, scope.target, scope.pack, link),
        weight);
  }

  VOXACT_HD void finish(const Scope& scope, const Sum& sum, Row length) const {
    this->out.store(scope.target, scope.pack, divided(sum.values, mean ? length : 1));
  }
};

template <class E>
struct MaxLinks : LinkTerm<E> {
  using Sum = Largest<E>;
  using typename LinkTerm<E>::Scope;

  Matrix winners;

  VOXACT_HD void add(const Scope& /*scope*/, Sum& sum,
                     const typename LinkTerm<E>::Loaded& loaded) const {
    sum.offer(Values<E>::of(loaded.pack), loaded.indices.link);
  }

  VOXACT_HD void finish(const Scope& scope, const Sum& sum, Row /*length*/) const {
    sum.store(this->out, winners, scope.target, scope.pack);
  }
};

}  // namespace voxact::detail
