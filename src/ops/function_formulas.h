// Each function's value and slope at one element, as torch has them.
#pragma once

#include <cmath>
#include <numbers>

#include "ops/function_kinds.h"

// A step calls a formula for each of its lanes, and one copy of it is long enough.
#ifdef __CUDACC__
#define VOXACT_HD_ONCE __host__ __device__ __noinline__
#else
#define VOXACT_HD_ONCE
#endif

namespace voxact::detail {

// These two keep NaN, as torch's do.
template <class T>
VOXACT_HD T larger(T a, T b) {
  return a > b || std::isnan(a) ? a : b;
}
template <class T>
VOXACT_HD T smaller(T a, T b) {
  return a < b || std::isnan(a) ? a : b;
}

/// x, y and z are the operands. For a function across a row, y and z are what SurveyRows found.
template <class T>
struct Formula {
  Function function;
  T a;
  T b;
  T c;

  [[nodiscard]] VOXACT_HD_ONCE T value(T x, T y, T z) const {
    switch (function) {
      case Function::kAbs: return std::abs(x);
      case Function::kClampMax: return smaller(x, a);
      case Function::kClampMin: return larger(x, a);
      case Function::kCos: return std::cos(x);
      case Function::kElu: return b * (x > 0 ? x : a * std::expm1(x * c));
      case Function::kErf: return std::erf(x);
      case Function::kErfc: return std::erfc(x);
      case Function::kExp: return std::exp(x);
      case Function::kFill: return a;
      case Function::kFloor: return std::floor(x);
      case Function::kGelu: return x * below(x);
      case Function::kGeluTanh: return x * (1 + gelu_tanh(x)) / 2;
      case Function::kHardSigmoid: return hard_sigmoid(x);
      case Function::kHardSwish: return x * hard_sigmoid(x);
      case Function::kLog: return std::log(x);
      case Function::kMish: return x * std::tanh(softplus(x));
      case Function::kPow: return std::pow(x, a);
      case Function::kRound: return std::nearbyint(x);
      case Function::kSigmoid: return sigmoid(x);
      case Function::kSign: return sign(x);
      case Function::kSilu: return x * sigmoid(x);
      case Function::kSin: return std::sin(x);
      case Function::kSoftplus: return x * a > b ? x : softplus(x * a) / a;
      case Function::kTanh: return std::tanh(x);
      case Function::kAdd: return x + y;
      case Function::kAtan2: return std::atan2(x, y);
      case Function::kDiv: return x / y;
      case Function::kEqual: return x == y ? 1 : 0;
      case Function::kGreater: return x > y ? 1 : 0;
      case Function::kGreaterEqual: return x >= y ? 1 : 0;
      case Function::kMaximum: return larger(x, y);
      case Function::kMinimum: return smaller(x, y);
      case Function::kMul: return x * y;
      case Function::kPower: return std::pow(x, y);
      case Function::kWhere: return x != 0 ? y : z;
      case Function::kLogSoftmax: return x - y - z;
      case Function::kSoftmax: return std::exp(x - y) / z;
      default: return x;
    }
  }

  /// The gradient of operand `side`, from the result's `g`. Where an operand has no part in the
  /// result, that is 0 even if `g` is not finite.
  [[nodiscard]] VOXACT_HD_ONCE T gradient(int side, T g, T x, T y) const {
    const T own = side == 0 ? x : y;
    const T other = side == 0 ? y : x;
    switch (function) {
      case Function::kAbs: return g * sign(x);
      case Function::kClampMax: return x <= a ? g : 0;
      case Function::kClampMin: return x >= a ? g : 0;
      case Function::kCos: return -g * std::sin(x);
      case Function::kElu: return g * b * (x > 0 ? 1 : a * c * std::exp(x * c));
      case Function::kErf: return g * erf_slope(x);
      case Function::kErfc: return -g * erf_slope(x);
      case Function::kExp: return g * std::exp(x);
      case Function::kGelu: return g * (below(x) + x * kGeluSlope / 2 * std::exp(-x * x / 2));
      case Function::kGeluTanh: {
        const T t = gelu_tanh(x);
        return g * (1 + t + x * (1 - t * t) * kGeluSlope * (1 + 3 * kGeluCube * x * x)) / 2;
      }
      case Function::kHardSigmoid: return x > -3 && x < 3 ? g / 6 : 0;
      case Function::kHardSwish: return x <= -3 ? 0 : x < 3 ? g * (x / 3 + T(0.5)) : g;
      case Function::kLog: return g / x;
      case Function::kMish: {
        const T t = std::tanh(softplus(x));
        return g * (t + x * sigmoid(x) * (1 - t * t));
      }
      case Function::kPow: return a == 0 ? 0 : g * a * std::pow(x, a - 1);
      case Function::kSigmoid: return g * sigmoid(x) * sigmoid(-x);
      case Function::kSilu: {
        const T s = sigmoid(x);
        return g * s * (1 + x * (1 - s));
      }
      case Function::kSin: return g * std::cos(x);
      case Function::kSoftplus: return x * a > b ? g : g * sigmoid(x * a);
      case Function::kTanh: {
        const T t = std::tanh(x);
        return g * (1 - t * t);
      }
      case Function::kAtan2: {
        const T square = x * x + y * y;
        return square == 0 ? 0 : g * (side == 0 ? y : -x) / square;
      }
      case Function::kDiv: return side == 0 ? g / y : -g * (x / y / y);
      case Function::kMaximum: return own < other ? 0 : own == other ? g / 2 : g;
      case Function::kMinimum: return own > other ? 0 : own == other ? g / 2 : g;
      case Function::kMul: return g * other;
      case Function::kPower:
        if (side == 0) return y == 0 ? 0 : g * y * std::pow(x, y - 1);
        return x == 0 && y >= 0 ? 0 : g * std::pow(x, y) * std::log(x);
      case Function::kWhere: return (x != 0) == (side == 1) ? g : 0;
      default: return g;
    }
  }

 private:
  static constexpr T kRoot2 = std::numbers::sqrt2_v<T>;
  static constexpr T kGeluSlope = kRoot2 * std::numbers::inv_sqrtpi_v<T>;
  static constexpr T kGeluCube = T(0.044715);

  static VOXACT_HD T sign(T x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }
  static VOXACT_HD T sigmoid(T x) { return 1 / (1 + std::exp(-x)); }
  static VOXACT_HD T softplus(T x) { return larger<T>(x, 0) + std::log1p(std::exp(-std::abs(x))); }
  static VOXACT_HD T hard_sigmoid(T x) { return smaller<T>(larger<T>(x + 3, 0), 6) / 6; }
  static VOXACT_HD T erf_slope(T x) { return kRoot2 * kGeluSlope * std::exp(-x * x); }
  /// The chance that a standard normal number is below x.
  static VOXACT_HD T below(T x) { return std::erfc(-x / kRoot2) / 2; }
  static VOXACT_HD T gelu_tanh(T x) { return std::tanh(kGeluSlope * (x + kGeluCube * x * x * x)); }
};

}  // namespace voxact::detail
