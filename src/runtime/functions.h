// What a model can do to each row alone, beyond what an epilogue does.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "voxact/context.h"

namespace voxact::detail {

inline constexpr int kMaxParameters = 3;
using Parameters = std::array<double, kMaxParameters>;

/// One of its three forms is set.
struct RowFunction {
  std::string_view name;
  int parameters = 0;
  /// Of an element.
  double (*unary)(double, const Parameters&) = nullptr;
  /// Of two. An operand of one channel serves every channel of the other.
  double (*binary)(double, double) = nullptr;
  /// Of a row, in place.
  void (*across)(double* row, int channels, const Parameters&) = nullptr;
  /// Whether `across` leaves one number, in the first channel.
  bool reduces = false;
};

/// Null if there is none of that name.
const RowFunction* find_function(std::string_view name);

struct RowCall {
  ConstTensorView first;
  ConstTensorView second;  ///< For a binary function.
  TensorView out;
  Parameters parameters;
};

/// On the CPU, in float64. The caller has checked the shapes.
void apply(const RowFunction& function, const RowCall& call, ThreadPool& threads);

}  // namespace voxact::detail
