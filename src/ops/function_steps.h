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

/// What a function across a row, or its gradient, needs to know of the whole row.
template <class T>
struct RowSurvey {
  /// The mean and 1 / the deviation; the largest element, and the sum of exponentials or its
  /// logarithm; or the result of a reduction, and how many elements equal a maximum.
  T first = 0;
  T second = 0;
  T gradients = 0;  ///< Their sum.
  T products = 0;   ///< The sum of the gradients times the results.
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
  RowSurvey<T>* surveys;  ///< Null unless the function works across rows and writes every channel.

  [[nodiscard]] VOXACT_HD bool has(std::int64_t row) const {
    return count == nullptr || row < *count;
  }
  [[nodiscard]] VOXACT_HD bool differentiates() const { return gradient.matrix.data != nullptr; }
};

/// One item per row. It writes the row's survey, or else the result of a reduction.
template <class T>
struct SurveyRows {
  FunctionProblem<T> problem;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (!problem.has(row)) return;
    const Function function = problem.formula.function;
    RowSurvey<T> survey = function == Function::kLayerNorm ? moments(row)
                          : function <= Function::kMax     ? extremes(row)
                                                           : totals(row);
    if (problem.surveys == nullptr) return problem.out.matrix.store(row, 0, survey.first);
    if (problem.differentiates() && !reduces(function)) {
      each(row, problem.gradient, [&](T x, T g) {
        survey.gradients += g;
        survey.products += g * problem.formula.value(x, survey.first, survey.second);
      });
    }
    problem.surveys[row] = survey;
  }

 private:
  template <class Visit>
  VOXACT_HD void each(std::int64_t row, const BasicRuns<const void>& other,
                      const Visit& visit) const {
    VOXACT_KEEP_LOOP
    for (std::int64_t first = 0; first < problem.channels; first += kRunLanes) {
      const Lanes<T> x = problem.operands[0].template load<T>(row, first);
      const Lanes<T> y = other.load<T>(row, first);
      VOXACT_UNROLL
      for (int lane = 0; lane < kRunLanes; ++lane) {
        if (first + lane < problem.channels) visit(x[lane], y[lane]);
      }
    }
  }

  [[nodiscard]] VOXACT_HD RowSurvey<T> totals(std::int64_t row) const {
    const Function function = problem.formula.function;
    T total = 0;
    each(row, {}, [&](T x, T /*none*/) { total += function == Function::kNorm ? x * x : x; });
    if (function == Function::kNorm) return {std::sqrt(total)};
    return {function == Function::kSum ? total : total / static_cast<T>(problem.channels)};
  }

  [[nodiscard]] VOXACT_HD RowSurvey<T> moments(std::int64_t row) const {
    const T mean = totals(row).first;
    T squares = 0;
    each(row, {}, [&](T x, T /*none*/) { squares += (x - mean) * (x - mean); });
    return {mean, 1 / std::sqrt(squares / static_cast<T>(problem.channels) + problem.formula.a)};
  }

  [[nodiscard]] VOXACT_HD RowSurvey<T> extremes(std::int64_t row) const {
    const Function function = problem.formula.function;
    T most = -INFINITY;
    each(row, {}, [&](T x, T /*none*/) { most = larger(most, x); });
    if (problem.surveys == nullptr) return {most};
    T total = 0;
    each(row, {}, [&](T x, T /*none*/) {
      total += function != Function::kMax ? std::exp(x - most) : x == most ? 1 : 0;
    });
    return {most, function == Function::kLogSoftmax ? std::log(total) : total};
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
        x[lane] = is_across(function)
                      ? across(g[lane], x[lane], survey)
                      : problem.formula.gradient(problem.side, g[lane], x[lane], y[lane]);
      }
    } else if (function != Function::kCopy) {
      const Lanes<T> z = problem.operands[2].template load<T>(row, first);
      VOXACT_UNROLL
      for (int lane = 0; lane < kRunLanes; ++lane) {
        const bool surveyed = is_across(function);
        x[lane] = function == Function::kAdd
                      ? x[lane] + y[lane]
                      : problem.formula.value(x[lane], surveyed ? survey.first : y[lane],
                                              surveyed ? survey.second : z[lane]);
      }
    }
    problem.out.store(row, first, x);
  }

 private:
  [[nodiscard]] VOXACT_HD_ONCE T across(T g, T x, RowSurvey<T> survey) const {
    const auto channels = static_cast<T>(problem.channels);
    const T y = problem.formula.value(x, survey.first, survey.second);
    switch (problem.formula.function) {
      case Function::kLayerNorm:
        return survey.second * (g - (survey.gradients + y * survey.products) / channels);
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
