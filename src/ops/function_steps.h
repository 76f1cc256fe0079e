// The steps that apply a function or its gradient, in T, to matrices of any floating dtypes.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/packs.h"
#include "ops/function_formulas.h"

namespace voxact::detail {

/// An item takes this many channels, which are a pack of 16-bit elements.
inline constexpr int kRunLanes = 8;

template <class T>
using Lanes = std::array<T, kRunLanes>;

/// A matrix that is read and written by runs of channels. Past the last column a run reads zeros
/// and writes nothing. With a column stride of 0, one channel serves them all.
template <class Void>
struct BasicRuns {
  BasicMatrix<Void> matrix;
  std::int64_t columns = 0;
  bool aligned = false;  ///< Whether each run is whole packs.

  BasicRuns() = default;
  BasicRuns(const BasicTensorView<Void>& view, std::int64_t width)
      : matrix(as_matrix(view)), columns(width) {
    if (view.shape[1] < width) matrix.column_stride = 0;
    aligned = matrix.column_stride == 1 && width % kRunLanes == 0 &&
              matrix.row_stride % kRunLanes == 0 && size_of(matrix.dtype) <= 4 &&
              reinterpret_cast<std::uintptr_t>(matrix.data) % kPackBytes == 0;
  }

  template <class T>
  [[nodiscard]] VOXACT_HD Lanes<T> load(std::int64_t row, std::int64_t first) const {
    Lanes<T> lanes = {};
    if (matrix.data == nullptr) return lanes;
    if (!aligned) return load_each<T>(row, first);
    const auto* const packs = static_cast<const Pack*>(matrix.address(row, first));
    const auto take = [&](const auto& values, int from) {
      VOXACT_UNROLL
      for (int lane = 0; lane < values.kWidth; ++lane) lanes[from + lane] = values[lane];
    };
    if (matrix.dtype == DType::kFloat16) {
      take(Values<Float16>::of(packs[0]), 0);
    } else if (matrix.dtype == DType::kBFloat16) {
      take(Values<BFloat16>::of(packs[0]), 0);
    } else {
      take(Values<float>::of(packs[0]), 0);
      take(Values<float>::of(packs[1]), kRunLanes / 2);
    }
    return lanes;
  }

  template <class T>
  VOXACT_HD void store(std::int64_t row, std::int64_t first, const Lanes<T>& lanes) const {
    if (!aligned) return store_each(row, first, lanes);
    auto* const packs = static_cast<Pack*>(matrix.address(row, first));
    const auto low = [&](int lane) { return static_cast<float>(lanes[lane]); };
    if (matrix.dtype == DType::kFloat16) {
      packs[0] = Values<Float16>::each(low).rounded();
    } else if (matrix.dtype == DType::kBFloat16) {
      packs[0] = Values<BFloat16>::each(low).rounded();
    } else {
      packs[0] = Values<float>::each(low).rounded();
      packs[1] = Values<float>::each([&](int lane) { return low(kRunLanes / 2 + lane); }).rounded();
    }
  }

 private:
  template <class T>
  [[nodiscard]] VOXACT_HD_ONCE Lanes<T> load_each(std::int64_t row, std::int64_t first) const {
    Lanes<T> lanes = {};
    VOXACT_UNROLL
    for (int lane = 0; lane < kRunLanes; ++lane) {
      if (first + lane < columns) lanes[lane] = matrix.template load<T>(row, first + lane);
    }
    return lanes;
  }

  template <class T>
  VOXACT_HD_ONCE void store_each(std::int64_t row, std::int64_t first, Lanes<T> lanes) const {
    VOXACT_UNROLL
    for (int lane = 0; lane < kRunLanes; ++lane) {
      if (first + lane < columns) matrix.store(row, first + lane, lanes[lane]);
    }
  }
};

/// A row is surveyed in parts of this many channels, so that neighbouring threads read together.
inline constexpr int kPartChannels = 32;

/// What a function across a row, or its gradient, needs to know of the row or of a part.
template <class T>
struct alignas(kPackBytes) RowSurvey {
  /// Of a row: the mean and 1 / the deviation; the largest element, and the sum of exponentials or
  /// its logarithm; or the result of a reduction, and how many elements equal a maximum.
  /// Of a part: its mean, largest element or total; and a sum of terms about that.
  T first = 0;
  T second = 0;
  T gradients = 0;  ///< Their sum.
  T products = 0;   ///< The sum of the gradients times the results, or in a part times its terms.
};

template <class T>
struct FunctionProblem {
  Formula<T> formula;
  std::array<BasicRuns<const void>, 3> operands;
  BasicRuns<const void> gradient;  ///< If it has data, `out` is the gradient of operand `side`.
  int side;
  BasicRuns<void> out;
  std::int64_t channels;  ///< Of the widest operand.
  const Row* count;       ///< Of rows, on the device; null if all exist.
  RowSurvey<T>* parts;
  RowSurvey<T>* surveys;  ///< Null unless the function works across rows and writes every channel.

  [[nodiscard]] VOXACT_HD bool has(std::int64_t row) const {
    return count == nullptr || row < *count;
  }
  [[nodiscard]] VOXACT_HD std::int64_t parts_in_row() const {
    return ceil_div(channels, kPartChannels);
  }
  [[nodiscard]] VOXACT_HD int width_of(std::int64_t part) const {
    const std::int64_t rest = channels - part * kPartChannels;
    return rest < kPartChannels ? static_cast<int>(rest) : kPartChannels;
  }
  [[nodiscard]] VOXACT_HD bool finds_extreme() const {
    return formula.function > Function::kLayerNorm && formula.function <= Function::kMax;
  }
  [[nodiscard]] VOXACT_HD bool differentiates() const { return gradient.matrix.data != nullptr; }
};

/// What an element adds to the sum about `most`, the largest one. Equal infinities are 1 too, so a
/// part that is all masked out adds nothing to its row.
template <class T>
VOXACT_HD T share_of(Function function, T x, T most) {
  return x == most ? 1 : function == Function::kMax ? 0 : std::exp(x - most);
}

/// One item per part of a row.
template <class T>
struct SurveyParts {
  FunctionProblem<T> problem;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const std::int64_t row = item / problem.parts_in_row();
    const std::int64_t part = item - row * problem.parts_in_row();
    if (!problem.has(row)) return;
    const Function function = problem.formula.function;
    const bool extreme = problem.finds_extreme();
    const int width = problem.width_of(part);
    const auto each = [&](const BasicRuns<const void>& other, const auto& visit) {
      VOXACT_KEEP_LOOP
      for (int at = 0; at < width; at += kRunLanes) {
        const Lanes<T> x = problem.operands[0].template load<T>(row, part * kPartChannels + at);
        const Lanes<T> y = other.template load<T>(row, part * kPartChannels + at);
        VOXACT_UNROLL
        for (int lane = 0; lane < kRunLanes; ++lane) {
          if (at + lane < width) visit(x[lane], y[lane]);
        }
      }
    };
    RowSurvey<T> found{extreme ? -INFINITY : T(0)};
    each(problem.operands[1], [&](T x, T /*none*/) {
      found.first = extreme ? larger(found.first, x)
                            : found.first + (function == Function::kNorm ? x * x : x);
    });
    if (function == Function::kLayerNorm) found.first /= static_cast<T>(width);
    if (function <= Function::kMax) {
      each(problem.gradient, [&](T x, T g) {
        const T term = extreme ? share_of(function, x, found.first) : x - found.first;
        found.second += extreme ? term : term * term;
        found.gradients += g;
        found.products += g * term;
      });
    }
    problem.parts[item] = found;
  }
};

/// Joins the parts of a row, into its survey or else the result of a reduction. One item per row.
template <class T>
struct SurveyRows {
  FunctionProblem<T> problem;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (!problem.has(row)) return;
    const RowSurvey<T>* const parts = problem.parts + row * problem.parts_in_row();
    const RowSurvey<T> survey = problem.formula.function == Function::kLayerNorm ? moments(parts)
                                : problem.finds_extreme()                        ? extremes(parts)
                                                                                 : totals(parts);
    if (problem.surveys == nullptr) return problem.out.matrix.store(row, 0, survey.first);
    problem.surveys[row] = survey;
  }

 private:
  [[nodiscard]] VOXACT_HD RowSurvey<T> totals(const RowSurvey<T>* parts) const {
    const Function function = problem.formula.function;
    T total = 0;
    for (std::int64_t at = 0; at < problem.parts_in_row(); ++at) total += parts[at].first;
    if (function == Function::kNorm) return {std::sqrt(total)};
    return {function == Function::kSum ? total : total / static_cast<T>(problem.channels)};
  }

  [[nodiscard]] VOXACT_HD RowSurvey<T> moments(const RowSurvey<T>* parts) const {
    const auto channels = static_cast<T>(problem.channels);
    RowSurvey<T> whole;
    for (std::int64_t at = 0; at < problem.parts_in_row(); ++at)
      whole.first += parts[at].first * (static_cast<T>(problem.width_of(at)) / channels);
    for (std::int64_t at = 0; at < problem.parts_in_row(); ++at) {
      const RowSurvey<T> part = parts[at];
      const T shift = part.first - whole.first;
      whole.second += part.second + static_cast<T>(problem.width_of(at)) * shift * shift;
      whole.gradients += part.gradients;
      whole.products += part.products + shift * part.gradients;
    }
    whole.second = 1 / std::sqrt(whole.second / channels + problem.formula.a);
    whole.products *= whole.second;
    return whole;
  }

  [[nodiscard]] VOXACT_HD RowSurvey<T> extremes(const RowSurvey<T>* parts) const {
    const Function function = problem.formula.function;
    RowSurvey<T> whole{-INFINITY};
    for (std::int64_t at = 0; at < problem.parts_in_row(); ++at)
      whole.first = larger(whole.first, parts[at].first);
    for (std::int64_t at = 0; at < problem.parts_in_row(); ++at) {
      const RowSurvey<T> part = parts[at];
      // Not the share of equal infinities: a softmax of a row with no finite maximum is NaN.
      const T factor = function == Function::kMax ? share_of(function, part.first, whole.first)
                                                  : std::exp(part.first - whole.first);
      whole.second += part.second * factor;
      whole.gradients += part.gradients;
      whole.products += part.products * factor;
    }
    whole.products /= whole.second;
    if (function == Function::kLogSoftmax) whole.second = std::log(whole.second);
    return whole;
  }
};

/// One item per run of channels.
template <class T>
struct MapElements {
  FunctionProblem<T> problem;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const std::int64_t runs = ceil_div(problem.channels, kRunLanes);
    const std::int64_t row = item / runs;
    const std::int64_t first = (item - row * runs) * kRunLanes;
    if (!problem.has(row)) return;
    Lanes<T> x = problem.operands[0].template load<T>(row, first);
    Lanes<T> y = problem.operands[1].template load<T>(row, first);
    const RowSurvey<T> survey = problem.surveys != nullptr ? problem.surveys[row] : RowSurvey<T>();
    const Function function = problem.formula.function;
    if (problem.differentiates()) {
      const Lanes<T> g = problem.gradient.template load<T>(row, first);
      VOXACT_UNROLL
      for (int lane = 0; lane < kRunLanes; ++lane) {
        x[lane] = function == Function::kLayerNorm ? of_layer_norm(g[lane], x[lane], survey)
                  : is_across(function)
                      ? across(g[lane], x[lane], survey)
                      : problem.formula.gradient(problem.side, g[lane], x[lane], y[lane]);
      }
    } else if (function != Function::kCopy) {
      const Lanes<T> z = problem.operands[2].template load<T>(row, first);
      VOXACT_UNROLL
      for (int lane = 0; lane < kRunLanes; ++lane) {
        const bool surveyed = is_across(function);
        x[lane] = function == Function::kAdd ? x[lane] + y[lane]
                  : function == Function::kLayerNorm
                      ? (x[lane] - survey.first) * survey.second
                      : problem.formula.value(x[lane], surveyed ? survey.first : y[lane],
                                              surveyed ? survey.second : z[lane]);
      }
    }
    problem.out.store(row, first, x);
  }

 private:
  [[nodiscard]] VOXACT_HD T of_layer_norm(T g, T x, const RowSurvey<T>& survey) const {
    const T y = (x - survey.first) * survey.second;
    return survey.second *
           (g - (survey.gradients + y * survey.products) * (1 / static_cast<T>(problem.channels)));
  }

  [[nodiscard]] VOXACT_HD_ONCE T across(T g, T x, RowSurvey<T> survey) const {
    const auto channels = static_cast<T>(problem.channels);
    const T y = problem.formula.value(x, survey.first, survey.second);
    switch (problem.formula.function) {
      case Function::kLogSoftmax: return g - std::exp(y) * survey.gradients;
      case Function::kSoftmax: return y * (g - survey.products);
      case Function::kMax: return x == survey.first ? g / survey.second : 0;
      case Function::kMean: return g / channels;
      case Function::kNorm: return survey.first == 0 ? 0 : g * (x / survey.first);
      default: return g;
    }
  }
};

}  // namespace voxact::detail
