// The direct path: convolutions whose groups are too narrow for a matrix unit.
#pragma once

#include <cstdint>

#include "maps/pair_list_steps.h"
#include "ops/conv_problem.h"
#include "ops/tree_steps.h"

namespace voxact::detail {

/// One channel to a group. One item per position and pack.
template <class E>
struct ConvolveDepthwise {
  VerifiedLayout map;
  ConstPacked features;
  ConstPacked weights;  ///< [offset][channel]
  EpilogueTerms epilogue;
  Packed out;
  int packs;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    using Number = typename Values<E>::Number;
    const PackOfRow at(item, packs);
    const Row row = map.live_row_at(at.row);
    if (row == kNoRow) return;
    Values<E> sum = {};
    map.for_each_input(at.row, [&](int offset, Row input) {
      const Pack loaded = features.load<E>(input, at.pack);
      sum.add_products(Values<E>::of(weights.load<E>(offset, at.pack)), Values<E>::of(loaded));
    });
    out.store(row, at.pack, Values<E>::each([&](int lane) {
                const int column = at.pack * Values<E>::kWidth + lane;
                return column < out.columns ? epilogue.finish<Number>(sum[lane], row, column) : 0;
              }));
  }
};

/// Any groups. One item per position and output channel.
template <class E>
struct ConvolveGroups {
  ConvProblem problem;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    using Number = typename Values<E>::Number;
    const PackOfRow at(item, problem.groups * problem.out_channels);
    const Row row = problem.map.live_row_at(at.row);
    if (row == kNoRow) return;
    const int group = at.pack / problem.out_channels;
    const int first = group * problem.in_channels;
    const Weights& weights = problem.weights;
    const E* const column = &weights.first.at<E>(0, at.pack - group * problem.out_channels) +
                            group * weights.group_stride;
    Number sum = 0;
    problem.map.for_each_input(at.row, [&](int offset, Row input) {
      const E* const own = column + offset * weights.offset_stride;
      for (int in = 0; in < problem.in_channels; ++in) {
        sum += static_cast<Number>(problem.features.at<E>(input, first + in)) *
               static_cast<Number>(own[in * weights.first.row_stride]);
      }
    });
    problem.out.at<E>(row, at.pack) = E(problem.epilogue.finish(sum, row, at.pack));
  }
};

/// A Term over the pairs of each offset: a depthwise layer's weight gradient.
template <class E>
struct SumPairProducts {
  using Sum = Total<E>;
  struct Scope {
    Row offset;
    int pack;
  };

  const Pair* pairs;
  ConstPacked features;
  ConstPacked gradients;
  Matrix out;  ///< [offset][channel]

  [[nodiscard]] VOXACT_HD Scope begin(Row offset, int pack) const { return {offset, pack}; }
  [[nodiscard]] VOXACT_HD Pair follow(Row place) const { return pairs[place]; }
  [[nodiscard]] VOXACT_HD std::array<Pack, 2> load(const Scope& scope, Pair pair) const {
    return {features.load<E>(pair.input, scope.pack), gradients.load<E>(pair.output, scope.pack)};
  }

  VOXACT_HD void add(const Scope& /*scope*/, Sum& sum, const std::array<Pack, 2>& loaded) const {
    sum.values.add_products(Values<E>::of(loaded[0]), Values<E>::of(loaded[1]));
  }

  VOXACT_HD void finish(const Scope& scope, const Sum& sum, Row /*length*/) const {
    VOXACT_UNROLL
    for (int lane = 0; lane < Values<E>::kWidth; ++lane) {
      const int channel = scope.pack * Values<E>::kWidth + lane;
      if (channel < features.columns) out.store(scope.offset, channel, sum.values[lane]);
    }
  }
};

}  // namespace voxact::detail
