// Functions of an element, of two, or of a row, worked out in T.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "core/packs.h"

namespace voxact::detail {

enum class Function : std::uint8_t {
  // Of an element
  kCopy,
  kAbs,
  kClampMax,
  kClampMin,
  kCos,
  kElu,
  kExp,
  kFill,
  kGelu,
  kGeluTanh,
  kHardSigmoid,
  kHardSwish,
  kLog,
  kMish,
  kPow,
  kSigmoid,
  kSilu,
  kSin,
  kSoftplus,
  kTanh,
  // Of two
  kAdd,
  kDiv,
  kMaximum,
  kMinimum,
  kMul,
  // Across a row
  kLayerNorm,
  kLogSoftmax,
  kSoftmax,
  // From a row to one number
  kMax,
  kMean,
  kNorm,
  kSum,
};

VOXACT_HD constexpr bool is_across(Function function) { return function >= Function::kLayerNorm; }
VOXACT_HD constexpr bool is_binary(Function function) {
  return function >= Function::kAdd && !is_across(function);
}
VOXACT_HD constexpr bool reduces(Function function) { return function >= Function::kMax; }

inline constexpr int kMaxParameters = 3;
using Parameters = std::array<double, kMaxParameters>;

struct FunctionCall {
  Function function;
  Parameters parameters;
  /// An operand of one channel has a column stride of 0, and so serves every channel.
  ConstMatrix first;
  ConstMatrix second;
  Matrix out;
  int channels;      ///< Of the wider operand.
  const Row* count;  ///< Of rows, on the device.
};

// These two keep NaN, as torch's do.
template <class T>
VOXACT_HD T larger(T a, T b) {
  return a > b || std::isnan(a) ? a : b;
}
template <class T>
VOXACT_HD T smaller(T a, T b) {
  return a < b || std::isnan(a) ? a : b;
}

/// One item per element.
template <class T>
struct MapElements {
  FunctionCall call;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const PackOfRow at(item, call.channels);
    if (at.row >= *call.count) return;
    const T x = call.first.load<T>(at.row, at.pack);
    call.out.store(at.row, at.pack,
                   is_binary(call.function) ? of(x, call.second.load<T>(at.row, at.pack)) : of(x));
  }

 private:
  static VOXACT_HD T sigmoid(T x) { return 1 / (1 + std::exp(-x)); }
  static VOXACT_HD T softplus(T x) { return larger<T>(x, 0) + std::log1p(std::exp(-std::abs(x))); }
  static VOXACT_HD T hard_sigmoid(T x) { return smaller<T>(larger<T>(x + 3, 0), 6) / 6; }

  [[nodiscard]] VOXACT_HD T of(T x) const {
    constexpr T kRoot2 = std::numbers::sqrt2_v<T>;
    constexpr T kGeluSlope = kRoot2 * std::numbers::inv_sqrtpi_v<T>;
    const auto a = static_cast<T>(call.parameters[0]);
    const auto b = static_cast<T>(call.parameters[1]);
    const auto c = static_cast<T>(call.parameters[2]);
    switch (call.function) {
      case Function::kAbs: return std::abs(x);
      case Function::kClampMax: return smaller(x, a);
      case Function::kClampMin: return larger(x, a);
      case Function::kCos: return std::cos(x);
      case Function::kElu: return b * (x > 0 ? x : a * std::expm1(x * c));
      case Function::kExp: return std::exp(x);
      case Function::kFill: return a;
      case Function::kGelu: return x * std::erfc(-x / kRoot2) / 2;
      case Function::kGeluTanh:
        return x * (1 + std::tanh(kGeluSlope * (x + T(0.044715) * x * x * x))) / 2;
      case Function::kHardSigmoid: return hard_sigmoid(x);
      case Function::kHardSwish: return x * hard_sigmoid(x);
      case Function::kLog: return std::log(x);
      case Function::kMish: return x * std::tanh(softplus(x));
      case Function::kPow: return std::pow(x, a);
      case Function::kSigmoid: return sigmoid(x);
      case Function::kSilu: return x * sigmoid(x);
      case Function::kSin: return std::sin(x);
      case Function::kSoftplus: return x * a > b ? x : softplus(x * a) / a;
      case Function::kTanh: return std::tanh(x);
      default: return x;
    }
  }

  [[nodiscard]] VOXACT_HD T of(T x, T y) const {
    switch (call.function) {
      case Function::kAdd: return x + y;
      case Function::kDiv: return x / y;
      case Function::kMaximum: return larger(x, y);
      case Function::kMinimum: return smaller(x, y);
      default: return x * y;
    }
  }
};

/// One item per row.
template <class T>
struct MapRows {
  FunctionCall call;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (row >= *call.count) return;
    const auto channels = static_cast<T>(call.channels);
    const auto itself = [](T x) { return x; };
    switch (call.function) {
      case Function::kSum: return call.out.store(row, 0, sum(row, itself));
      case Function::kMean: return call.out.store(row, 0, sum(row, itself) / channels);
      case Function::kMax: return call.out.store(row, 0, largest(row));
      case Function::kNorm:
        return call.out.store(row, 0, std::sqrt(sum(row, [](T x) { return x * x; })));
      case Function::kLayerNorm: {
        const T mean = sum(row, itself) / channels;
        const T variance = sum(row, [&](T x) { return (x - mean) * (x - mean); }) / channels;
        const T deviation = std::sqrt(variance + static_cast<T>(call.parameters[0]));
        return write(row, [&](T x) { return (x - mean) / deviation; });
      }
      default: {
        const T most = largest(row);
        const T total = sum(row, [&](T x) { return std::exp(x - most); });
        if (call.function == Function::kSoftmax)
          return write(row, [&](T x) { return std::exp(x - most) / total; });
        return write(row, [most, shift = std::log(total)](T x) { return x - most - shift; });
      }
    }
  }

 private:
  template <class Term>
  [[nodiscard]] VOXACT_HD T sum(std::int64_t row, const Term& term) const {
    T total = 0;
    VOXACT_KEEP_LOOP
    for (int channel = 0; channel < call.channels; ++channel)
      total += term(call.first.load<T>(row, channel));
    return total;
  }

  [[nodiscard]] VOXACT_HD T largest(std::int64_t row) const {
    T most = call.first.load<T>(row, 0);
    VOXACT_KEEP_LOOP
    for (int channel = 1; channel < call.channels; ++channel)
      most = larger(most, call.first.load<T>(row, channel));
    return most;
  }

  template <class Change>
  VOXACT_HD void write(std::int64_t row, const Change& change) const {
    VOXACT_KEEP_LOOP
    for (int channel = 0; channel < call.channels; ++channel)
      call.out.store(row, channel, change(call.first.load<T>(row, channel)));
  }
};

}  // namespace voxact::detail
