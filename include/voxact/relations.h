// Index maps that come from coordinates. `pool` moves features along them. Each call waits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "voxact/coordinate_map.h"
#include "voxact/index_map.h"

namespace voxact {

/// A new coordinate map, and links to its rows.
struct Related {
  CoordinateMap map;
  IndexMap links;
};

/// The rows of `input` where `keep` (int32 or int64 [rows]) is not 0, in their order, each linked
/// from its row of `input`. A transposed layer on the result returns to where `input` came from.
VOXACT_API Related prune(const CoordinateMap& input, const ConstTensorView& keep,
                         const Context& context);

/// Every row that is in one of `inputs`, in order of first appearance, on the coarsest grid that
/// holds them all. The links' sources are the inputs' rows, one input after another.
VOXACT_API Related unite(std::span<const CoordinateMap> inputs, const Context& context);

/// A row (batch, 0, ...) for each batch index of `points` [points, 1 + D], in rising order, and a
/// link from each point to its sample.
VOXACT_API Related group_by_sample(const ConstTensorView& points, const Context& context);

enum class Match : std::uint8_t {
  kCell,     ///< The row whose cell, of the map's stride, holds the point.
  kSample,   ///< The row (batch, 0, ...).
  kCorners,  ///< The 2^D rows round the point, with the weights of multilinear interpolation.
};

/// Links rows of `map` to `points` [points, 1 + D], batch index first. A row that the map lacks
/// gives no link. Throws InvalidArgument for the first point that is not finite.
VOXACT_API IndexMap locate(const CoordinateMap& map, const ConstTensorView& points, Match match,
                           const Context& context);

/// A dense box of cells, numbered with the batch index slowest and the last axis fastest.
struct Grid {
  /// The samples, then the cells on each axis.
  std::vector<std::int64_t> shape;
  /// The coordinates of the first cell.
  std::vector<int> origin;
  /// The distance between cells.
  PerAxis<int> spacing = 1;
};

/// Links each row of `map` to its cell. Throws InvalidArgument for the first row that has none.
VOXACT_API IndexMap place_in_grid(const CoordinateMap& map, const Grid& grid,
                                  const Context& context);

}  // namespace voxact
