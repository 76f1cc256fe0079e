// A KernelShape resolved against the grid it is applied to, with none of its offsets listed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/checks.h"
#include "maps/lattice.h"
#include "maps/pair_rule.h"
#include "voxact/kernel_shape.h"

namespace voxact::detail {

/// What a cloud finds a map by.
using CacheKey = std::vector<std::int64_t>;

void append(CacheKey& key, const Bounds& bounds);
void append(CacheKey& key, const Lattice& lattice);
void append(CacheKey& key, const PairRule& rule);

struct Window {
  /// Checks all of `shape` but the limit on its offsets.
  Window(const KernelShape& shape, const std::vector<int>& input_stride, const Checks& checks);

  [[nodiscard]] int dimension() const { return static_cast<int>(output_stride.size()); }

  std::vector<int> output_stride;
  Bounds bounds;  ///< Of the output, in coordinates.
  /// Of a cube or a window.
  std::optional<Lattice> lattice;
  /// [offset][axis]: the input coordinate less the output coordinate. Of the other regions.
  std::vector<int> deltas;
  /// Whether each window is exactly one cell of the coarser of the two grids.
  bool covers_cells = false;
  bool changes_grid = false;
};

/// The deltas of a lattice, as `Window::deltas` has them. Refuses more than kMaxVolume offsets.
std::vector<int> list_deltas(const Lattice& lattice, int dimension, const Checks& checks);

/// What errors call a map. It names the bounds only where they leave rows without pairs.
std::string map_name(const KernelShape& shape, const std::vector<int>& input_stride,
                     const PairRule& rule);

}  // namespace voxact::detail
