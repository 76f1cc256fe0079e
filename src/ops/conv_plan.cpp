#include "ops/conv_plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/checks.h"
#include "core/element.h"
#include "ops/fallback.h"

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
  if (!device.has_wgmma) return "wgmma needs a Hopper GPU and a build for sm_90a";
  return dtype == DType::kFloat32 ? "wgmma takes only float16 and bfloat16" : nullptr;
}

/// The fastest path that can serve. Its reason is what rules out the next faster one.
PathChoice choose_path(const ConvRequest& request, const DeviceTraits& device) {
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
  const char* reason = "16-bit features on a Hopper GPU";
  for (const Path path : {Path::kWgmma, Path::kMmaSync}) {
    const char* why = obstacle(path, request.dtype, device);
    if (why == nullptr) return {path, reason};
    reason = why;
  }
  return {Path::kFallback, reason};
}

/// Microseconds, fitted to benchmarks/tile_sweep.cpp on an H100. Only their ratios matter.
struct Costs {
  double round_latency;          ///< Of one round of a block that runs alone,
  double latency_per_kib;        ///< and for each KiB of its stages;
  double shallow_penalty;        ///< longer with few stages in flight.
  double finish_latency;         ///< Of its epilogue, for each 64 columns.
  double step_per_group;         ///< Of a busy multiprocessor's time, for a step,
  double step_per_kib;           ///< for each KiB of it,
  double finish_per_group;       ///< and for each 64 x 64 results;
  double low_occupancy_penalty;  ///< longer with few blocks to hide each other's waits.
};

constexpr Costs kWgmmaCosts{0.170, 0.00507, 1.61, 0, 0.0161, 0.00685, 0.867, 0.441};
constexpr Costs kMmaSyncCosts{0.134, 0.0169, 0, 0.29, 0.0253, 0.0073, 0.53, 1.31};
constexpr Costs kFloat32Costs{0, 0.0482, 0.30, 1.40, 0, 0.0163, 0.097, 4.22};

/// A small cloud waits for its heaviest tile, and a large one for the sum of all tiles.
double cost(const Tile& tile, const Costs& costs, const ConvRequest& request, Density density,
            const DeviceTraits& device) {
  const double chunks = ceil_div(request.in_channels * size_of(request.dtype), tile.depth_bytes);
  const double kib = tile.stage_bytes() / 1024.0;
  const double width = tile.columns / 64.0;
  const double heaviest = density.most * chunks *
                              (costs.round_latency / tile.steps + costs.latency_per_kib * kib) *
                              (1 + costs.shallow_penalty / (tile.stages - 1)) +
                          costs.finish_latency * width;

  const auto blocks = static_cast<double>(ceil_div(request.rows, tile.rows()) *
                                          ceil_div(request.out_channels, tile.columns));
  const int resident = std::clamp(device.shared_bytes / tile.shared_bytes(request.volume), 1, 8);
  const double typical =
      density.mean * chunks * (costs.step_per_group * tile.groups + costs.step_per_kib * kib) +
      costs.finish_per_group * tile.groups * width;
  const double all =
      blocks / device.multiprocessors * typical * (1 + costs.low_occupancy_penalty / resident);
  // Little more than the longer of the two.
  return std::sqrt(std::hypot(heaviest * heaviest, all * all));
}

}  // namespace

std::span<const Tile> tiles_of(Path path, DType dtype) {
  if (path == Path::kWgmma) return kWgmmaTiles;
  return dtype == DType::kFloat32 ? std::span<const Tile>(kFloat32Tiles) : kMmaSyncTiles;
}

ConvPlan plan_conv(const ConvRequest& request, const DeviceTraits& device) {
  ConvPlan plan{choose_path(request, device)};
  if (plan.choice.path != Path::kWgmma && plan.choice.path != Path::kMmaSync) return plan;
  const Costs& costs = plan.choice.path == Path::kWgmma   ? kWgmmaCosts
                       : request.dtype == DType::kFloat32 ? kFloat32Costs
                                                          : kMmaSyncCosts;
  // What scans have, for a call that cannot wait to hear of its own map.
  const Density density =
      request.density.value_or(Density{std::pow(request.volume, 0.6), request.volume});
  double least = std::numeric_limits<double>::infinity();
  for (const Tile& tile : tiles_of(plan.choice.path, request.dtype)) {
    if (const double estimate = cost(tile, costs, request, density, device); estimate < least) {
      least = estimate;
      plan.tile = tile;
    }
  }
  return plan;
}

OuterPlan plan_weight_gradient(const ConvRequest& request, const DeviceTraits& device) {
  OuterPlan plan{choose_path(request, device)};
  const int widest = std::max(request.in_channels, request.out_channels);
  if (plan.choice.path == Path::kDirect) {
    if (widest == 1) return plan;
    plan.choice = choose_path({.dtype = request.dtype}, device);
  }
  if (plan.choice.path == Path::kWgmma) {
    plan.choice = {Path::kMmaSync, "weight gradients have no wgmma kernel"};
  }
  plan.groups_at_once = std::clamp(kSquareSides[0] / widest, 1, request.groups);
  const int in = plan.groups_at_once * request.in_channels;
  const int out = plan.groups_at_once * request.out_channels;

  // On the CPU the chunks do not follow the threads, so neither do the bits.
  std::int64_t chunks = 64;
  std::int64_t shortest = 2048;
  if (plan.choice.path == Path::kFallback) {
    chunks = 1;
    shortest = 1;
  } else if (plan.choice.path == Path::kMmaSync) {
    const auto tiles = [&](int side) {
      return std::int64_t{ceil_div(in, side)} * ceil_div(out, side);
    };
    // A tile's products grow with the square of its side, and its loads with the side.
    const auto work = [&](int side) { return tiles(side) * side * (side + 128); };
    const int bytes = size_of(request.dtype);
    plan.side = std::ranges::min(square_sides(bytes), {}, work);
    const SquareTile tile{plan.side, bytes};
    const int resident =
        std::clamp(device.shared_bytes / tile.shared_bytes(), 1, tile.most_resident());
    // Equal chunks in one wave leave no block waiting for another.
    chunks = std::max<std::int64_t>(1, device.multiprocessors * resident / tiles(plan.side));
    shortest = 256;
  }
  std::int64_t length = round_up(std::max(shortest, ceil_div(request.rows, chunks)), 64);
  if (plan.choice.path == Path::kFallback) {
    length =
        std::min(length, ceil_div(kFallbackWorkspace, (in + out) * std::int64_t{sizeof(double)}));
  }
  plan.chunk = static_cast<Row>(length);
  return plan;
}

}  // namespace detail
}  // namespace voxact
