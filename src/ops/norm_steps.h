// The steps of normalisation and of its gradients.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "ops/norm_factors.h"
#include "ops/tree_steps.h"

namespace voxact::detail {

/// Two sums for each lane.
template <class E>
struct TwoTotals {
  Values<E> first;
  Values<E> second;

  VOXACT_HD void absorb(const TwoTotals& other) {
    first.add(other.first);
    second.add(other.second);
  }
};

/// A Term's `finish`, by its `finish_channel`.
template <class Term, class E>
VOXACT_HD void finish_pack(const Term& term, Row sample, int pack, const TwoTotals<E>& sum,
                           Row length) {
  VOXACT_UNROLL
  for (int lane = 0; lane < Values<E>::kWidth; ++lane) {
    term.finish_channel(sample, pack * Values<E>::kWidth + lane, sum.first[lane], sum.second[lane],
                        length);
  }
}

/// A Term: the sums of each row's distance from its sample's first row, and of its square.
template <class E>
struct SumMoments {
  using Number = typename Values<E>::Number;
  using Sum = TwoTotals<E>;
  struct Scope {
    Row sample;
    int pack;
    Values<E> pivot;
  };

  ConstPacked features;
  Segments samples;
  RowList row_at;
  Matrix mean;
  Matrix variance;

  [[nodiscard]] VOXACT_HD Scope begin(Row sample, int pack) const {
    if (samples.length(sample) == 0) return {sample, pack, {}};
    return {sample, pack, Values<E>::of(features.load<E>(row_at[samples.begin(sample)], pack))};
  }
  [[nodiscard]] VOXACT_HD Row follow(Row place) const { return row_at[place]; }
  [[nodiscard]] VOXACT_HD Pack load(const Scope& scope, Row row) const {
    return features.load<E>(row, scope.pack);
  }

  VOXACT_HD void add(const Scope& scope, Sum& sum, const Pack& loaded) const {
    const auto values = Values<E>::of(loaded);
    VOXACT_UNROLL
    for (int lane = 0; lane < Values<E>::kWidth; ++lane) {
      const auto distance = values[lane] - scope.pivot[lane];
      sum.first[lane] += distance;
      sum.second[lane] += distance * distance;
    }
  }

  VOXACT_HD void finish(const Scope& scope, const Sum& sum, Row length) const {
    finish_pack(*this, scope.sample, scope.pack, sum, length);
  }

  VOXACT_HD void finish_channel(Row sample, int channel, Number sum, Number squares,
                                Row length) const {
    if (channel >= features.columns) return;
    const E pivot =
        length > 0 ? features.matrix.template at<E>(row_at[samples.begin(sample)], channel) : E{};
    const auto rows = static_cast<Number>(length > 0 ? length : 1);
    const Number spread = (squares - sum * (sum / rows)) / rows;
    const std::int64_t cell = std::int64_t{sample} * features.columns + channel;
    mean.store(cell, 0, static_cast<Number>(pivot) + sum / rows);
    variance.store(cell, 0, spread < 0 ? 0 : spread);
  }
};

/// Items are the packs of runs of rows. The last run comes first: a sum of columns has just passed
/// through the rows the other way, and the cache still holds where it ended. Neighbouring runs take
/// rows in turn, so that a warp reads adjacent memory however narrow the rows are.
struct RowRuns {
  static constexpr int kBatch = 4;   ///< Rows that a thread has in flight, if all are one sample.
  static constexpr int kWoven = 16;  ///< Runs that share a stretch of rows.

  Row rows;
  int span;
  RowList sample_of;
  bool one_sample;
  const Row* live = nullptr;  ///< On the device: how many of the rows count. Null: all do.

  /// A long run folds its factors less often, but a small tensor needs many threads.
  static int span_for(std::int64_t packs) {
    return kBatch * static_cast<int>(std::clamp<std::int64_t>(packs >> 20, 1, 4));
  }

  [[nodiscard]] Row count() const { return ceil_div(rows, span * kWoven) * kWoven; }

  /// Calls `use(row, fold(sample), load(row))` for each row of a run.
  template <class Fold, class Load, class Use>
  VOXACT_HD void for_each(std::int64_t run, const Fold& fold, const Load& load,
                          const Use& use) const {
    // Stretches are counted from the end, so the first one is the only short one.
    const Row end =
        (live != nullptr ? *live : rows) - static_cast<Row>(run) / kWoven * kWoven * span;
    Row row = end - kWoven * span + static_cast<Row>(run) % kWoven;
    if (row < 0) row &= kWoven - 1;
    decltype(fold(0)) folded = {};
    VOXACT_KEEP_LOOP
    for (Row known = kNoRow; row < end; row += (one_sample ? kBatch : 1) * kWoven) {
      const int left = one_sample ? end - row : 1;
      std::array<decltype(load(row)), kBatch> loaded = {};
      VOXACT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (i * kWoven < left) loaded[i] = load(row + i * kWoven);
      }
      const Row sample = one_sample ? 0 : sample_of[row];
      if (sample != known) folded = fold(sample);
      known = sample;
      VOXACT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (i * kWoven < left) use(row + i * kWoven, folded, loaded[i]);
      }
    }
  }
};

/// A GPU runs this and WriteNormGradients by their parts, where one sample lies in aligned packs.
template <class E>
struct NormalizeRows {
  using Factors = NormFactors<E>;
  using Loaded = std::array<Pack, 2>;

  NormRows<E> norm;
  RowRuns runs;
  ConstPacked residual;
  Packed out;
  /// The first items move the running moments, which saves a launch; `moves` says how many.
  MoveRunning running = {};
  int moves = 0;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    if (item < moves) return running(item, plane);
    const PackOfRow at(item - moves, norm.packs);
    runs.for_each(
        at.row, [&](Row sample) { return norm.fold(sample, at.pack); },
        [&](Row row) { return load(row, at.pack); },
        [&](Row row, const Factors& own, const Loaded& loaded) {
          write(row, at.pack, own, loaded);
        });
  }

  VOXACT_HD void fold_channel(int channel, Factors& to) const { norm.fold_channel(channel, to); }

  [[nodiscard]] VOXACT_HD Loaded load(Row row, int pack) const {
    return {norm.features.template load<E>(row, pack),
            residual.present() ? residual.load<E>(row, pack) : Pack{}};
  }

  VOXACT_HD void write(Row row, int pack, const Factors& own, const Loaded& loaded) const {
    const auto slope = static_cast<typename Values<E>::Number>(norm.terms.negative_slope);
    const auto x = Values<E>::of(loaded[0]);
    const auto added = Values<E>::of(loaded[1]);
    out.store(row, pack, Values<E>::each([&](int lane) {
                return activated(own.normalised(x, lane) + added[lane], norm.terms.activation,
                                 slope);
              }));
  }

  template <class Visit>
  VOXACT_HD void for_each_matrix(const Visit& visit) {
    visit(norm.features);
    visit(residual);
    visit(out);
  }
};

/// The gradient of the result, and the way back through the activation.
template <class E>
struct NormGradientRows {
  struct Loaded {
    Pack features;
    Pack gradient;
    Pack result;
  };

  NormRows<E> norm;
  ConstPacked gradient;
  ConstPacked result;

  [[nodiscard]] VOXACT_HD Loaded load(std::int64_t row, int pack) const {
    return {norm.features.template load<E>(row, pack), gradient.load<E>(row, pack),
            result.present() ? result.load<E>(row, pack) : Pack{}};
  }

  [[nodiscard]] VOXACT_HD Values<E> before_activation(const NormFactors<E>& own, const Values<E>& x,
                                                      const Loaded& loaded) const {
    const auto after = Values<E>::of(loaded.gradient);
    if (norm.terms.activation == Activation::kNone) return after;
    const auto y = Values<E>::of(loaded.result);
    const bool relu = norm.terms.activation == Activation::kRelu;
    const auto slope = static_cast<typename Values<E>::Number>(norm.terms.negative_slope);
    return Values<E>::each([&](int lane) {
      const auto sign = result.present() ? y[lane] : own.normalised(x, lane);
      return sign <= 0 ? (relu ? 0 : after[lane] * slope) : after[lane];
    });
  }
};

/// A Term: the sums of the gradient, and of its product with the centred features.
template <class E>
struct SumNormGradients {
  using Number = typename Values<E>::Number;
  using Sum = TwoTotals<E>;
  struct Loaded {
    typename NormGradientRows<E>::Loaded packs;
    Row row;
  };
  struct Scope {
    Row sample;
    int pack;
    NormFactors<E> own;
  };

  NormGradientRows<E> rows;
  RowList row_at;
  Matrix bias_gradient;
  Matrix scale_gradient;
  /// The same two again, in a dtype that may round them. Either may be null.
  Matrix bias_copy = {};
  Matrix scale_copy = {};
  /// If present, it gets the gradient before the activation.
  Packed of_residual = {};

  [[nodiscard]] VOXACT_HD Scope begin(Row sample, int pack) const {
    return {sample, pack, rows.norm.fold(sample, pack)};
  }
  [[nodiscard]] VOXACT_HD Row follow(Row place) const { return row_at[place]; }
  [[nodiscard]] VOXACT_HD Loaded load(const Scope& scope, Row row) const {
    return {rows.load(row, scope.pack), row};
  }

  VOXACT_HD void add(const Scope& scope, Sum& sum, const Loaded& loaded) const {
    const auto x = Values<E>::of(loaded.packs.features);
    const Values<E> gradient = rows.before_activation(scope.own, x, loaded.packs);
    if (of_residual.present()) of_residual.store(loaded.row, scope.pack, gradient);
    VOXACT_UNROLL
    for (int lane = 0; lane < Values<E>::kWidth; ++lane) {
      sum.first[lane] += gradient[lane];
      sum.second[lane] += gradient[lane] * (x[lane] - scope.own.mean[lane]);
    }
  }

  VOXACT_HD void finish(const Scope& scope, const Sum& sum, Row length) const {
    finish_pack(*this, scope.sample, scope.pack, sum, length);
  }

  VOXACT_HD void finish_channel(Row sample, int channel, Number sum, Number products,
                                Row length) const {
    if (channel >= rows.gradient.columns) return;
    const std::int64_t cell = std::int64_t{sample} * rows.gradient.columns + channel;
    const Number variance = NormRows<E>::cell(rows.norm.terms.variance, cell, 1);
    const Number of_scale = length > 0 ? products * rows.norm.inverse_of(variance) : 0;
    bias_gradient.store(cell, 0, sum);
    scale_gradient.store(cell, 0, of_scale);
    if (bias_copy.data != nullptr) bias_copy.store(cell, 0, sum);
    if (scale_copy.data != nullptr) scale_copy.store(cell, 0, of_scale);
  }
};

template <class E>
struct WriteNormGradients {
  using Number = typename Values<E>::Number;
  using Loaded = typename NormGradientRows<E>::Loaded;

  /// The features' gradient is (gradient - shift - (features - mean) * tilt) * factor.
  struct Factors : NormFactors<E> {
    Values<E> shift;
    Values<E> tilt;
  };

  NormGradientRows<E> rows;
  RowRuns runs;
  ConstMatrix bias_gradient;  ///< Both are null where the moments are constants.
  ConstMatrix scale_gradient;
  Packed of_features;  ///< Either may be absent.
  Packed of_residual;
  ConstPacked added = {};  ///< To the features' gradient.

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const PackOfRow at(item, rows.norm.packs);
    runs.for_each(
        at.row, [&](Row sample) { return fold(sample, at.pack); },
        [&](Row row) { return load(row, at.pack); },
        [&](Row row, const Factors& own, const Loaded& loaded) {
          write(row, at.pack, own, loaded);
        });
  }

  VOXACT_HD void fold_channel(int channel, Factors& to) const {
    const Number of_bias = NormRows<E>::cell(bias_gradient, channel);
    const Number of_scale = NormRows<E>::cell(scale_gradient, channel);
    rows.norm.fold_channel(channel, to);
    complete(to, channel % Values<E>::kWidth, of_bias, of_scale, share_of(0));
  }

  [[nodiscard]] VOXACT_HD Loaded load(Row row, int pack) const {
    Loaded loaded = rows.load(row, pack);
    if (adds_early()) loaded.result = added.load<E>(row, pack);
    return loaded;
  }

  VOXACT_HD void write(Row row, int pack, const Factors& own, const Loaded& loaded) const {
    const auto x = Values<E>::of(loaded.features);
    const Values<E> gradient = rows.before_activation(own, x, loaded);
    if (of_residual.present()) of_residual.store(row, pack, gradient);
    if (!of_features.present()) return;
    auto values = Values<E>::each([&](int lane) {
      const auto centred = measured() ? x[lane] - own.mean[lane] : 0;
      return (gradient[lane] - own.shift[lane] - centred * own.tilt[lane]) * own.factor[lane];
    });
    if (added.present())
      values.add(Values<E>::of(adds_early() ? loaded.result : added.load<E>(row, pack)));
    of_features.store(row, pack, values);
  }

  template <class Visit>
  VOXACT_HD void for_each_matrix(const Visit& visit) {
    visit(rows.norm.features);
    visit(rows.gradient);
    visit(rows.result);
    visit(of_features);
    visit(of_residual);
    visit(added);
  }

 private:
  [[nodiscard]] VOXACT_HD bool measured() const { return scale_gradient.data != nullptr; }
  /// Few calls have both a result and something to add, so the two share registers.
  [[nodiscard]] VOXACT_HD bool adds_early() const {
    return added.present() && !rows.result.present();
  }

  [[nodiscard]] VOXACT_HD Number share_of(Row sample) const {
    return 1 / static_cast<Number>(runs.live != nullptr ? *runs.live
                                                        : rows.norm.samples.length(sample));
  }

  VOXACT_HD void complete(Factors& own, int lane, Number of_bias, Number of_scale,
                          Number share) const {
    own.shift[lane] = of_bias * share;
    own.tilt[lane] = measured() ? of_scale * own.inverse_deviation[lane] * share : 0;
  }

  [[nodiscard]] VOXACT_HD Factors fold(Row sample, int pack) const {
    const Values<E> of_bias = rows.norm.cells(bias_gradient, sample, pack);
    const Values<E> of_scale = rows.norm.cells(scale_gradient, sample, pack);
    Factors own{rows.norm.fold(sample, pack), {}, {}};
    const Number share = share_of(sample);
    VOXACT_UNROLL
    for (int lane = 0; lane < Values<E>::kWidth; ++lane)
      complete(own, lane, of_bias[lane], of_scale[lane], share);
    return own;
  }
};

}  // namespace voxact::detail
