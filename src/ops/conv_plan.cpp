#include "ops/conv_plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/checks.h"
#include "core/element.h"
#include "ops/fallback.h"
#include "ops/tiles_sm80.h"
#include "ops/tiles_sm90.h"

namespace voxact {

std::string_view path_name(Path path) {
  constexpr std::array kNames{"wgmma", "mma_sync", "fallback", "cpu", "direct"};
  return kNames.at(static_cast<std::size_t>(path));
}

namespace detail {
namespace {

/// Why `path` cannot serve, or null if it can.
const char* obstacle(Path path, DType dtype, const DeviceTraits& device) {
  if (path == Path::kFallback || path == Path::kDirect) return nullptr;
  if (path == Path::kCpu) return device.is_gpu ? "the tensors are on a GPU" : nullptr;
  if (!device.is_gpu) return "the tensors are on the CPU";
  if (dtype == DType::kFloat64) return "float64 has no fused GPU kernel";
  if (!device.has_mma_sync) return "fused kernels need sm_80 or later, in the GPU and the build";
  if (path == Path::kMmaSync) return nullptr;
  return device.has_wgmma ? nullptr : "wgmma needs a Hopper GPU and a build for sm_90a";
}

/// The fastest path that can serve. Its reason is what rules out the next faster one. The rows have
/// no say, since paths round differently and a row's bits must not depend on the size of its cloud.
PathChoice choose_path(const ConvRequest& request, int least_wgmma_channels,
                       const DeviceTraits& device) {
  if (request.forced) {
    if (const char* why = obstacle(*request.forced, request.dtype, device)) {
      throw InvalidArgument(text("conv: the ", path_name(*request.forced), " path cannot run this ",
                                 request.dtype, " convolution: ", why));
    }
    return {*request.forced, "forced by the caller"};
  }
  constexpr std::int64_t kMostDirectProducts = 16;
  if (request.groups > 1 &&
      std::int64_t{request.in_channels} * request.out_channels <= kMostDirectProducts) {
    return {Path::kDirect, "the groups are too narrow for a matrix product"};
  }
  if (!device.is_gpu) return {Path::kCpu, "the tensors are on the CPU"};
  const char* reason = "the tensors are on a Hopper GPU";
  for (const Path path : {Path::kWgmma, Path::kMmaSync}) {
    const char* why = obstacle(path, request.dtype, device);
    if (why == nullptr && path == Path::kWgmma &&
        std::min(request.in_channels, request.out_channels) < least_wgmma_channels) {
      why = "the layer is too narrow to gain from wgmma";
    }
    if (why == nullptr) return {path, reason};
    reason = why;
  }
  return {Path::kFallback, reason};
}

/// Little more than the longer of the two.
double soft_maximum(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

/// A small cloud waits for its heaviest tile, and a large one for the sum of all tiles.
double cost(const Tile& tile, const TileCosts& costs, const ConvRequest& request, Density density,
            const DeviceTraits& device) {
  const double chunks = ceil_div(request.in_channels * size_of(request.dtype), tile.depth_bytes);
  const double kib = tile.stage_bytes() / 1024.0;
  const double width = tile.columns / 64.0;
  const double heaviest =
      density.most * chunks *
          (costs.round_latency / tile.stages_per_round + costs.latency_per_kib * kib) *
          (1 + costs.shallow_penalty / (tile.stages - 1)) +
      costs.finish_latency * width;

  const auto blocks = static_cast<double>(ceil_div(request.rows, tile.rows()) *
                                          ceil_div(request.out_channels, tile.columns));
  const int resident = std::clamp(device.shared_bytes / tile.shared_bytes(request.volume), 1, 8);
  const double typical =
      density.mean * chunks * (costs.stage_per_group * tile.groups + costs.stage_per_kib * kib) +
      costs.finish_per_group * tile.groups * width;
  const double all =
      blocks / device.multiprocessors * typical * (1 + costs.low_occupancy_penalty / resident);
  return soft_maximum(heaviest, all);
}

double cost(const Tile& tile, const PersistentCosts& costs, const ConvRequest& request,
            Density density, const DeviceTraits& device) {
  const double chunks = ceil_div(request.in_channels * size_of(request.dtype), tile.depth_bytes);
  const double width = tile.columns / 64.0;
  const auto of_tile = [&](double offsets) {
    return offsets * chunks * (costs.stage + costs.stage_per_width * width) +
           costs.finish_per_width * width;
  };
  // A block keeps to its columns, so some multiprocessors may be left over.
  const int column_tiles = ceil_div(request.out_channels, tile.columns);
  const int workers = std::max(1, device.multiprocessors / column_tiles);
  const double rounds = static_cast<double>(ceil_div(request.rows, tile.rows())) / workers *
                        ceil_div(column_tiles, device.multiprocessors);
  const double typical = of_tile(density.mean);
  const double heaviest =
      of_tile(density.most) + costs.after_heaviest * std::max(rounds - 1, 0.0) * typical;
  return costs.start + soft_maximum(heaviest, rounds * typical);
}

double cost(const Tile& tile, Path path, const ConvRequest& request, const DeviceTraits& device) {
  // What scans have, for a call that cannot wait to hear of its own map.
  const Density density =
      request.density.value_or(Density{std::pow(request.volume, 0.6), request.volume});
  const auto with = [&](const auto& costs) { return cost(tile, costs, request, density, device); };
  const bool wide = request.dtype == DType::kFloat32;
  if (path == Path::kMmaSync) return with(wide ? sm80::kFloat32Costs : sm80::kCosts);
  if (!tile.persistent()) return with(sm90::kCosts);
  return with(wide ? sm90::kFloat32Costs : sm90::kPersistentCosts);
}

struct CopyCosts {
  double start;  ///< Of a padded copy, in microseconds,
  double bytes;  ///< and what it copies in each.
  /// How much longer a tile takes that can copy narrow pieces, by the size of the piece.
  double by_sixteen;
  double by_eight;
  double by_four;
};

constexpr CopyCosts kCopyCosts{1.6, 0.85e6, 1.1, 1.25, 1.42};

/// What rows that are not whole chunks add to a tile's `time`: narrower copies, or a padded one.
double with_copies(double time, const Tile& tile, const ConvRequest& request) {
  const std::int64_t bytes = std::int64_t{request.in_channels} * size_of(request.dtype);
  const bool whole = bytes % 16 == 0;
  if (tile.kind == TileKind::kPlain || bytes % 4 != 0) {
    if (!whole)
      time += kCopyCosts.start + static_cast<double>(request.rows * bytes) / kCopyCosts.bytes;
  } else if (!whole) {
    return time * (bytes % 8 == 0 ? kCopyCosts.by_eight : kCopyCosts.by_four);
  }
  return tile.kind == TileKind::kRagged ? time * kCopyCosts.by_sixteen : time;
}

/// Picks the tile of a weight gradient on mma.sync, and returns how many chunks to cut.
std::int64_t tile_with_squares(OuterPlan& plan, int in, int out, DType dtype,
                               const DeviceTraits& device) {
  const auto tiles = [&](int side) {
    return std::int64_t{ceil_div(in, side)} * ceil_div(out, side);
  };
  // A tile's products grow with the square of its side, and its loads with the side.
  const auto work = [&](int side) { return tiles(side) * side * (side + 128); };
  const SquareTile tile{std::ranges::min(sm80::square_sides(size_of(dtype)), {}, work),
                        size_of(dtype)};
  plan.height = plan.width = tile.side;
  const int resident =
      std::clamp(device.shared_bytes / tile.shared_bytes(), 1, tile.most_resident());
  // Equal chunks in one wave leave no block waiting for another.
  return std::max<std::int64_t>(1, device.multiprocessors * resident / tiles(tile.side));
}

/// The same on wgmma, where a block has a multiprocessor to itself.
std::int64_t tile_for_warpgroups(OuterPlan& plan, int in, int out, const ConvRequest& request,
                                 const DeviceTraits& device) {
  const auto work = [&](int width) { return ceil_div(out, width) * (width + sm90::kOuterHeight); };
  plan.height = sm90::kOuterHeight;
  plan.width = std::ranges::min(sm90::outer_widths(size_of(request.dtype)), {}, work);
  const std::int64_t tiles = std::int64_t{ceil_div(in, plan.height)} * ceil_div(out, plan.width);
  // The fewest waves that leave few multiprocessors idle.
  for (int waves = 1;; ++waves) {
    const std::int64_t places = std::int64_t{waves} * device.multiprocessors;
    if (places % tiles * 16 <= places) return places / tiles;
    if (waves >= 4) return std::max<std::int64_t>(1, places / tiles);
  }
}

}  // namespace

std::span<const Tile> tiles_of(Path path, DType dtype) {
  using Tiles = std::span<const Tile>;
  const bool wide = dtype == DType::kFloat32;
  if (path == Path::kWgmma) return wide ? Tiles(sm90::kFloat32Tiles) : sm90::kTiles;
  return wide ? Tiles(sm80::kFloat32Tiles) : sm80::kTiles;
}

ConvPlan plan_conv(const ConvRequest& request, const DeviceTraits& device) {
  const int least = request.dtype == DType::kFloat32 ? sm90::kLeastFloat32Channels : 0;
  ConvPlan plan{choose_path(request, least, device)};
  const Path path = plan.choice.path;
  if (path != Path::kWgmma && path != Path::kMmaSync) return plan;
  double lowest = std::numeric_limits<double>::infinity();
  for (const Tile& tile : tiles_of(path, request.dtype)) {
    // A tile for 16 channels would only add stages to a wider layer.
    if (tile.depth_bytes == 32 && request.in_channels > 16) continue;
    if (const double estimate = with_copies(cost(tile, path, request, device), tile, request);
        estimate < lowest) {
      lowest = estimate;
      plan.tile = tile;
    }
  }
  return plan;
}

OuterPlan plan_weight_gradient(const ConvRequest& request, const DeviceTraits& device) {
  OuterPlan plan{choose_path(request, sm90::kLeastOuterChannels, device)};
  const int widest = std::max(request.in_channels, request.out_channels);
  if (plan.choice.path == Path::kDirect && widest > 1) {
    plan.choice = choose_path({.dtype = request.dtype}, sm90::kLeastOuterChannels, device);
  }
  plan.groups_at_once = plan.choice.path == Path::kDirect
                            ? request.groups
                            : std::clamp(sm80::kSquareSides[0] / widest, 1, request.groups);
  const int in = plan.groups_at_once * request.in_channels;
  const int out = plan.groups_at_once * request.out_channels;

  // On the CPU the chunks do not follow the threads, so neither do the bits.
  std::int64_t chunks = 64;
  Row shortest = device.is_gpu ? 256 : 2048;
  if (plan.choice.path == Path::kFallback) {
    chunks = 1;
    shortest = 1;
  } else if (plan.choice.path == Path::kMmaSync) {
    chunks = tile_with_squares(plan, in, out, request.dtype, device);
  } else if (plan.choice.path == Path::kWgmma) {
    chunks = tile_for_warpgroups(plan, in, out, request, device);
  } else if (plan.choice.path == Path::kDirect) {
    chunks =
        std::max(1, device.multiprocessors * DepthwiseTile::kResident / DepthwiseTile{in}.slices());
  }
  plan.rule = {static_cast<Row>(chunks), shortest};
  std::int64_t length = plan.rule.length_for(static_cast<Row>(request.rows));
  if (plan.choice.path == Path::kFallback) {
    length =
        std::min(length, ceil_div(kFallbackWorkspace, (in + out) * std::int64_t{sizeof(double)}));
  }
  plan.chunk = static_cast<Row>(length);
  return plan;
}

}  // namespace detail
}  // namespace voxact
