// The choice of a path and a tile: a pure function of sizes, density and the device.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ops/chunk_rule.h"
#include "ops/tiles.h"
#include "voxact/convolution.h"

namespace voxact::detail {

struct DeviceTraits {
  bool is_gpu = false;
  /// What the device and this build's code for it can both do.
  bool has_mma_sync = false;
  bool has_wgmma = false;
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< The most that one block can have.
};

struct ConvRequest {
  DType dtype = DType::kFloat16;
  std::int64_t rows = 0;
  int volume = 27;
  int in_channels = 0;  ///< Of each group, as are the output's.
  int out_channels = 0;
  std::optional<Path> forced = std::nullopt;
  int groups = 1;
  std::optional<Density> density = std::nullopt;
};

struct ConvPlan {
  PathChoice choice;
  Tile tile = {};  ///< For the fused GPU paths.
};

/// Throws InvalidArgument if the forced path cannot serve the request.
ConvPlan plan_conv(const ConvRequest& request, const DeviceTraits& device);

struct OuterPlan {
  PathChoice choice;
  /// Narrow groups are multiplied together, and the products between groups are dropped.
  int groups_at_once = 1;
  ChunkRule rule = {};
  Row chunk = 0;   ///< Pairs, by that rule.
  int height = 0;  ///< A fused GPU path's tile, in input channels
  int width = 0;   ///< and output channels.
};

/// For a weight gradient, whose `rows` are the map's pairs.
OuterPlan plan_weight_gradient(const ConvRequest& request, const DeviceTraits& device);

/// The tiles that a fused GPU path has for `dtype`.
std::span<const Tile> tiles_of(Path path, DType dtype);

}  // namespace voxact::detail
