#pragma once

#include <array>
#include <cstdint>

#include "core/portable.h"

namespace voxact::detail {

enum class Function : std::uint8_t {
  // Of an element
  kCopy,
  kAbs,
  kClampMax,
  kClampMin,
  kCos,
  kElu,
  kErf,
  kErfc,
  kExp,
  kFill,
  kFloor,
  kGelu,
  kGeluTanh,
  kHardSigmoid,
  kHardSwish,
  kLog,
  kMish,
  kPow,
  kRound,
  kSigmoid,
  kSign,
  kSilu,
  kSin,
  kSoftplus,
  kTanh,
  // Of two
  kAdd,
  kAtan2,
  kDiv,
  kEqual,
  kGreater,
  kGreaterEqual,
  kMaximum,
  kMinimum,
  kMul,
  kPower,
  // Of three
  kWhere,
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
VOXACT_HD constexpr bool reduces(Function function) { return function >= Function::kMax; }
VOXACT_HD constexpr int operands_of(Function function) {
  if (function == Function::kWhere) return 3;
  return function >= Function::kAdd && !is_across(function) ? 2 : 1;
}

using Parameters = std::array<double, 3>;

}  // namespace voxact::detail
