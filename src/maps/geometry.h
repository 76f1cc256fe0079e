// A KernelShape resolved against the grid it is applied to.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "core/checks.h"
#include "maps/sites.h"
#include "voxact/kernel_shape.h"

namespace voxact::detail {

struct Geometry {
  Geometry(const KernelShape& shape, const std::vector<int>& input_stride, const Checks& checks);

  [[nodiscard]] int volume() const { return static_cast<int>(deltas.size()); }
  /// Whether the offsets, read backwards, are their own negatives.
  [[nodiscard]] bool is_symmetric() const;
  /// The same pairs at the same offsets, from the outputs to inputs of `input_stride`.
  [[nodiscard]] Geometry reversed(const std::vector<int>& input_stride, const Checks& checks) const;
  /// The deltas as a SiteArray stores them.
  [[nodiscard]] std::vector<Quad> packed_deltas() const;

  /// Per offset: the input coordinate less the output coordinate. They alone define the map.
  std::vector<std::vector<int>> deltas;
  std::vector<int> output_stride;
  /// Whether each window is exactly one cell of the coarser of the two grids.
  bool covers_cells;
  std::string name;
};

/// What a row's neighbours add to the key that rows are grouped by. Rows with equal keys use about
/// the same offsets, so a tile of them can skip the rest.
struct OrderCodes {
  static constexpr int kMaxBits = 27;

  explicit OrderCodes(const Geometry& geometry);

  std::vector<std::uint32_t> of_offset;
  int bits = 0;
};

}  // namespace voxact::detail
