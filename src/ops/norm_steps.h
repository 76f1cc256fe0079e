// The steps of normalisation and of its gradients.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/conv_problem.h"
#include "ops/tree_steps.h"

namespace voxact::detail {

/// What one pack of one sample needs, folded from vectors of any dtype.
template <class E>
struct NormFactors {
  Values<E> mean;
  Values<E> inverse_deviation;
  Values<E> factor;  ///< The scale, times the inverse deviation.
  Values<E> bias;
  /// The features' gradient is (gradient - shift - (features - mean) * tilt) * factor.
  Values<E> shift;
  Values<E> tilt;
};

template <class E>
struct FoldNorm {
  using Number = typename Values<E>::Number;

  EpilogueTerms terms;
  Segments samples;
  int channels;
  int packs;
  NormFactors<E>* factors;
  ConstMatrix sums = {};
  Matrix running_mean = {};
  Matrix running_variance = {};
  double momentum = 0;
  Matrix batches = {};

  /// One item per sample and lane of a pack.
  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    constexpr int kWidth = Values<E>::kWidth;
    const PackOfRow at(item / kWidth, packs);
    const auto lane = static_cast<int>(item % kWidth);
    // Lanes past the last channel repeat it, so that they are defined.
    const int own = at.pack * kWidth + lane;
    const int channel = own < channels ? own : channels - 1;
    const std::int64_t cell = at.row * channels + channel;
    const auto rows = static_cast<Number>(samples.length(static_cast<Row>(at.row)));
    const auto mean = terms.mean.load<Number>(cell);
    const auto variance = terms.variance.load<Number>(cell);
    const Number inverse = 1 / std::sqrt(variance + static_cast<Number>(terms.epsilon));

    NormFactors<E>& out = factors[item / kWidth];
    out.mean[lane] = mean;
    out.inverse_deviation[lane] = inverse;
    out.factor[lane] =
        terms.scale.data != nullptr ? terms.scale.load<Number>(channel) * inverse : inverse;
    out.bias[lane] = terms.bias.data != nullptr ? terms.bias.load<Number>(channel) : 0;
    out.shift[lane] = sums.data != nullptr ? sums.load<Number>(0, cell) / rows : 0;
    out.tilt[lane] = sums.data != nullptr ? sums.load<Number>(1, cell) * inverse / rows : 0;
    if (item == 0 && rows > 0 && batches.data != nullptr) {
      batches.store(0, 0, batches.load<std::int64_t>(0) + 1);
    }
    if (running_mean.data == nullptr || own >= channels || rows < 2) return;
    move(running_mean, channel, mean);
    move(running_variance, channel, variance * (rows / (rows - 1)));
  }

 private:
  VOXACT_HD void move(const Matrix& running, int channel, Number towards) const {
    const auto share = static_cast<Number>(momentum);
    running.store(channel, 0, (1 - share) * running.load<Number>(channel) + share * towards);
  }
};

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

/// Writes a pack of a sample to a vector [samples * channels].
template <class E>
VOXACT_HD void store_cells(const Matrix& out, Row sample, int pack, int channels,
                           const Values<E>& values) {
  VOXACT_UNROLL
  for (int lane = 0; lane < Values<E>::kWidth; ++lane) {
    const int channel = pack * Values<E>::kWidth + lane;
    if (channel < channels) out.store(std::int64_t{sample} * channels + channel, 0, values[lane]);
  }
}

/// A Term: the sums of each row's distance from its sample's first row, and of its square.
template <class E>
struct SumMoments {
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
    const auto rows = static_cast<typename Values<E>::Number>(length > 0 ? length : 1);
    const auto means =
        Values<E>::each([&](int lane) { return scope.pivot[lane] + sum.first[lane] / rows; });
    const auto variances = Values<E>::each([&](int lane) {
      const auto spread = (sum.second[lane] - sum.first[lane] * (sum.first[lane] / rows)) / rows;
      return spread < 0 ? 0 : spread;
    });
    store_cells(mean, scope.sample, scope.pack, features.columns, means);
    store_cells(variance, scope.sample, scope.pack, features.columns, variances);
  }
};

/// What the steps below share.
template <class E>
struct NormRows {
  using Number = typename Values<E>::Number;

  ConstPacked features;
  const NormFactors<E>* factors;
  int packs;
  Activation activation;
  Number negative_slope;

  [[nodiscard]] VOXACT_HD const NormFactors<E>& factors_of(std::int64_t sample, int pack) const {
    return factors[sample * packs + pack];
  }

  /// The gradient works this out again, and has to find the same sign.
  static VOXACT_HD Number normalised(const NormFactors<E>& own, const Values<E>& x, int lane) {
    return multiply_add(x[lane] - own.mean[lane], own.factor[lane], own.bias[lane]);
  }
};

/// Items are the packs of runs of rows: of kRowsAtOnce rows if all are one sample, else of one.
struct RowRuns {
  static constexpr int kRowsAtOnce = 4;

  Row rows;
  RowList sample_of;
  bool one_sample;

  [[nodiscard]] VOXACT_HD int span() const { return one_sample ? kRowsAtOnce : 1; }
  [[nodiscard]] std::int64_t count() const { return ceil_div(rows, span()); }
  [[nodiscard]] VOXACT_HD Row sample(std::int64_t run) const {
    return one_sample ? 0 : sample_of[run];
  }

  /// Calls `load(row)` for each row of a run, and only then `use(row, loaded)`.
  template <class Load, class Use>
  VOXACT_HD void for_each(std::int64_t run, const Load& load, const Use& use) const {
    const std::int64_t first = run * span();
    std::array<decltype(load(first)), kRowsAtOnce> loaded = {};
    VOXACT_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (i < span() && first + i < rows) loaded[i] = load(first + i);
    }
    VOXACT_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (i < span() && first + i < rows) use(first + i, loaded[i]);
    }
  }
};

template <class E>
struct NormalizeRows {
  NormRows<E> norm;
  RowRuns runs;
  ConstPacked residual;
  Packed out;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const PackOfRow at(item, norm.packs);
    const NormFactors<E> own = norm.factors_of(runs.sample(at.row), at.pack);
    const auto load = [&](std::int64_t row) {
      return std::array{norm.features.template load<E>(row, at.pack),
                        residual.present() ? residual.load<E>(row, at.pack) : Pack{}};
    };
    runs.for_each(at.row, load, [&](std::int64_t row, const std::array<Pack, 2>& loaded) {
      const auto x = Values<E>::of(loaded[0]);
      const auto added = Values<E>::of(loaded[1]);
      out.store(row, at.pack, Values<E>::each([&](int lane) {
                  return activated(norm.normalised(own, x, lane) + added[lane], norm.activation,
                                   norm.negative_slope);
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
    if (norm.activation == Activation::kNone) return after;
    const auto y = Values<E>::of(loaded.result);
    const bool relu = norm.activation == Activation::kRelu;
    return Values<E>::each([&](int lane) {
      const auto sign = result.present() ? y[lane] : norm.normalised(own, x, lane);
      return sign <= 0 ? (relu ? 0 : after[lane] * norm.negative_slope) : after[lane];
    });
  }
};

/// A Term: the sums of the gradient, and of its product with the centred features.
template <class E>
struct SumNormGradients {
  using Sum = TwoTotals<E>;
  using Loaded = typename NormGradientRows<E>::Loaded;
  struct Scope {
    Row sample;
    int pack;
    NormFactors<E> own;
  };

  NormGradientRows<E> rows;
  RowList row_at;
  Matrix bias_gradient;
  Matrix scale_gradient;

  [[nodiscard]] VOXACT_HD Scope begin(Row sample, int pack) const {
    return {sample, pack, rows.norm.factors_of(sample, pack)};
  }
  [[nodiscard]] VOXACT_HD Row follow(Row place) const { return row_at[place]; }
  [[nodiscard]] VOXACT_HD Loaded load(const Scope& scope, Row row) const {
    return rows.load(row, scope.pack);
  }

  VOXACT_HD void add(const Scope& scope, Sum& sum, const Loaded& loaded) const {
    const auto x = Values<E>::of(loaded.features);
    const Values<E> gradient = rows.before_activation(scope.own, x, loaded);
    VOXACT_UNROLL
    for (int lane = 0; lane < Values<E>::kWidth; ++lane) {
      sum.first[lane] += gradient[lane];
      sum.second[lane] += gradient[lane] * (x[lane] - scope.own.mean[lane]);
    }
  }

  VOXACT_HD void finish(const Scope& scope, const Sum& sum, Row length) const {
    const Values<E> inverse = rows.norm.factors_of(scope.sample, scope.pack).inverse_deviation;
    const int channels = rows.gradient.columns;
    store_cells(bias_gradient, scope.sample, scope.pack, channels, sum.first);
    store_cells(scale_gradient, scope.sample, scope.pack, channels, Values<E>::each([&](int lane) {
                  return length > 0 ? sum.second[lane] * inverse[lane] : 0;
                }));
  }
};

template <class E>
struct WriteNormGradients {
  NormGradientRows<E> rows;
  RowRuns runs;
  Packed of_features;
  Packed of_residual;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const PackOfRow at(item, rows.norm.packs);
    const NormFactors<E> own = rows.norm.factors_of(runs.sample(at.row), at.pack);
    const auto load = [&](std::int64_t row) { return rows.load(row, at.pack); };
    runs.for_each(at.row, load, [&](std::int64_t row, const auto& loaded) {
      const auto x = Values<E>::of(loaded.features);
      const Values<E> gradient = rows.before_activation(own, x, loaded);
      if (of_residual.present()) of_residual.store(row, at.pack, gradient);
      of_features.store(row, at.pack, Values<E>::each([&](int lane) {
                          const auto centred = x[lane] - own.mean[lane];
                          return (gradient[lane] - own.shift[lane] - centred * own.tilt[lane]) *
                                 own.factor[lane];
                        }));
    });
  }
};

}  // namespace voxact::detail
