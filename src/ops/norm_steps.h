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

template <class E>
struct NormalizeRows {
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
    const auto slope = static_cast<typename Values<E>::Number>(norm.terms.negative_slope);
    const auto fold = [&](Row sample) { return norm.fold(sample, at.pack); };
    const auto load = [&](Row row) {
      return std::array{norm.features.template load<E>(row, at.pack),
                        residual.present() ? residual.load<E>(row, at.pack) : Pack{}};
    };
    runs.for_each(at.row, fold, load, [&](Row row, const NormFactors<E>& own, const auto& loaded) {
      const auto x = Values<E>::of(loaded[0]);
      const auto added = Values<E>::of(loaded[1]);
      out.store(row, at.pack, Values<E>::each([&](int lane) {
                  return activated(own.normalised(x, lane) + added[lane], norm.terms.activation,
                                   slope);
                }));
    });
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
    const ConstMatrix& variances = rows.norm.terms.variance;
    const Number variance = variances.data != nullptr ? variances.load<Number>(cell) : 1;
    const Number of_scale = length > 0 ? products * rows.norm.inverse_of(variance) : 0;
    bias_gradient.store(cell, 0, sum);
    scale_gradient.store(cell, 0, of_scale);
    if (bias_copy.data != nullptr) bias_copy.store(cell, 0, sum);
    if (scale_copy.data != nullptr) scale_copy.store(cell, 0, of_scale);
  }
};

template <class E>
struct WriteNormGradients {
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
    const auto fold = [&](Row sample) { return factors_of(sample, at.pack); };
    // Few calls have both a result and something to add, so the two share registers.
    const bool adds_early = added.present() && !rows.result.present();
    const auto load = [&](Row row) {
      auto loaded = rows.load(row, at.pack);
      if (adds_early) loaded.result = added.load<E>(row, at.pack);
      return loaded;
    };
    runs.for_each(at.row, fold, load, [&](Row row, const Factors& own, const auto& loaded) {
      const auto x = Values<E>::of(loaded.features);
      const Values<E> gradient = rows.before_activation(own, x, loaded);
      if (of_residual.present()) of_residual.store(row, at.pack, gradient);
      if (!of_features.present()) return;
      auto values = Values<E>::each([&](int lane) {
        const auto centred = measured() ? x[lane] - own.mean[lane] : 0;
        return (gradient[lane] - own.shift[lane] - centred * own.tilt[lane]) * own.factor[lane];
      });
      if (added.present())
        values.add(Values<E>::of(adds_early ? loaded.result : added.load<E>(row, at.pack)));
      of_features.store(row, at.pack, values);
    });
  }

 private:
  [[nodiscard]] VOXACT_HD bool measured() const { return scale_gradient.data != nullptr; }

  [[nodiscard]] VOXACT_HD Factors factors_of(Row sample, int pack) const {
    const NormRows<E>& norm = rows.norm;
    const Values<E> of_bias = norm.cells(bias_gradient, sample, pack);
    const Values<E> of_scale = norm.cells(scale_gradient, sample, pack);
    const NormFactors<E> own = norm.fold(sample, pack);
    const Row length = runs.live != nullptr ? *runs.live : norm.samples.length(sample);
    const auto share = 1 / static_cast<typename Values<E>::Number>(length);
    return {own, Values<E>::each([&](int lane) { return of_bias[lane] * share; }),
            Values<E>::each([&](int lane) {
              return measured() ? of_scale[lane] * own.inverse_deviation[lane] * share : 0;
            })};
  }
};

}  // namespace voxact::detail
