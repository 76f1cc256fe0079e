// The CPU convolution's inner loop, in the widest SIMD that the processor has.
#pragma once

#include <cstdint>
#include <span>

namespace voxact::detail {

/// The pairs that one pass over a panel serves.
inline constexpr int kPanelRows = 6;

/// sums[p][column...] += inputs[p][0...depth] * panel[depth][columns], for each of `pairs`.
template <class T>
struct PanelProduct {
  const T* const* inputs;
  T* const* sums;
  int pairs;  ///< A multiple of kPanelRows.
  const T* panel;
  int depth;
  int column;
  int columns;                       ///< A whole number of vectors, and at most `widest`.
  std::span<const T> upcoming = {};  ///< The panels likely to be used next, to prefetch.
};

struct PanelShape {
  int vector;  ///< Elements in a vector.
  int widest;  ///< Columns whose sums fit the registers.
};

PanelShape panel_shape(int element_bytes);

void add_product(const PanelProduct<float>& product);
void add_product(const PanelProduct<double>& product);

}  // namespace voxact::detail
