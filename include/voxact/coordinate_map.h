#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "voxact/context.h"
#include "voxact/kernel_shape.h"
#include "voxact/tensor.h"

namespace voxact {

namespace detail {
class Cloud;
class SiteSet;
}  // namespace detail

inline constexpr std::int64_t kMaxRows = std::int64_t{1} << 30;

/// Distinct int32 rows (batch, x, y, ...), numbered in order of first appearance. Immutable, cheap
/// to copy and safe to share between threads and streams. Only `Voxels::all_rows` gives one whose
/// rows may repeat.
///
/// All maps derived from one set of points form a cloud. It caches its coordinate and kernel maps
/// and frees them with its last CoordinateMap.
class VOXACT_API CoordinateMap {
 public:
  [[nodiscard]] int dimension() const;
  [[nodiscard]] Device device() const;
  /// The grid's spacing on each axis. Every coordinate is a multiple of it.
  [[nodiscard]] const std::vector<int>& stride() const;
  /// Equal for copies of one map and never reused. Equal coordinates inserted twice differ.
  [[nodiscard]] std::int64_t identity() const;
  /// A bound on the rows that is known without a wait.
  [[nodiscard]] std::int64_t capacity() const;

  /// The number of rows. The first call may wait, and then reads every count and verdict that the
  /// cloud is waiting for.
  [[nodiscard]] std::int64_t fetch_rows(const Context& context) const;
  /// Writes the rows to `out`: int32 or int64 [rows, 1 + dimension].
  void copy_coordinates(const TensorView& out, const Context& context) const;
  /// Waits for the cloud's maps, and throws VerificationError if one of them failed.
  void wait(const Context& context) const;

 private:
  friend class detail::Cloud;
  CoordinateMap(std::shared_ptr<detail::Cloud> cloud, std::shared_ptr<const detail::SiteSet> sites)
      : cloud_(std::move(cloud)), sites_(std::move(sites)) {}

  std::shared_ptr<detail::Cloud> cloud_;
  std::shared_ptr<const detail::SiteSet> sites_;
};

/// The rows that a layer of `shape` writes when it is given no others. Cached.
///
/// - Stride 1: `input` itself.
/// - Strided: each coordinate rounded down to the coarser grid. Strides that are powers of two
///   cannot leave int32, and do not wait.
/// - Transposed: the map that `input` was strided from.
/// - Generative: every site that an input reaches, by input row and then by offset.
///
/// A strided or generative layer makes no row outside the shape's bounds.
VOXACT_API CoordinateMap output_coordinates(const CoordinateMap& input, const KernelShape& shape,
                                            const Context& context);

}  // namespace voxact
