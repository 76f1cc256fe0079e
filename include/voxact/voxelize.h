#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "voxact/context.h"
#include "voxact/coordinate_map.h"
#include "voxact/index_map.h"
#include "voxact/tensor.h"

namespace voxact {

namespace detail {
struct VoxelsFactory;
}  // namespace detail

enum class Reduction : std::uint8_t { kFirst, kSum, kMean, kMax };

/// A new cloud, and which of its rows each point fell into.
class VOXACT_API Voxels {
 public:
  [[nodiscard]] const CoordinateMap& map() const { return map_; }
  [[nodiscard]] std::int64_t points() const;

  /// Writes each point's row to `out`: int32 or int64 [points].
  void copy_inverse(const TensorView& out, const Context& context) const;

  /// Coordinates with a row for each point, in their order, so that points in one voxel repeat a
  /// site. It is `map()` where none do. Cached.
  ///
  /// A layer reads the first row of each site, and writes every row. Where its output is its input,
  /// each row reads itself at the centre. Gradients are exact. These rows cannot be pruned.
  [[nodiscard]] CoordinateMap all_rows(const Context& context) const;

  /// A link from each point to its row. Waits.
  [[nodiscard]] IndexMap links(const Context& context) const;

  /// Combines `features` [points, C] into `out` [rows, C] of the same dtype. Sums run in float64
  /// in point order, so both back ends give the same bits. A maximum keeps NaN. Integers can only
  /// be reduced by kFirst.
  void reduce(const ConstTensorView& features, Reduction reduction, const TensorView& out,
              const Context& context) const;

 private:
  friend struct detail::VoxelsFactory;
  explicit Voxels(CoordinateMap map) : map_(std::move(map)) {}

  CoordinateMap map_;
};

/// Numbers the distinct rows of `coordinates` [points, 1 + D], batch index first. Floats are
/// rounded down. Waits, and throws InvalidArgument for the first row that is NaN, outside int32
/// or not a multiple of `stride`.
VOXACT_API Voxels insert_coordinates(const ConstTensorView& coordinates, const PerAxis<int>& stride,
                                     const Context& context);

struct VoxelGrid {
  PerAxis<double> voxel_size = 1.0;
  /// Each point's sample: int32 or int64 [points]. Absent: all are in sample 0.
  std::optional<ConstTensorView> batch = std::nullopt;
};

/// Puts `points` [points, D] into voxels at floor(point / voxel_size), divided in float64. Waits,
/// and throws InvalidArgument for the first point that is NaN or whose voxel is outside int32.
VOXACT_API Voxels voxelize(const ConstTensorView& points, const VoxelGrid& grid,
                           const Context& context);

}  // namespace voxact
