#include "ops/conv_plan.h"

#include <algorithm>
#include <limits>

#include "core/checks.h"
#include "core/element.h"

namespace voxact {

std::string_view path_name(Path path) {
  constexpr std::array kNames{"wgmma", "mma_sync", "fallback", "cpu"};
  return kNames.at(static_cast<std::size_t>(path));
}

namespace detail {
namespace {

/// Why `path` cannot serve, or null if it can.
const char* obstacle(Path path, DType dtype, const DeviceTraits& device) {
  if (path == Path::kFallback) return nullptr;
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
  if (!device.is_gpu) return {Path::kCpu, "the tensors are on the CPU"};
  const char* reason = "16-bit features on a Hopper GPU";
  for (const Path path : {Path::kWgmma, Path::kMmaSync}) {
    const char* why = obstacle(path, request.dtype, device);
    if (why == nullptr) return {path, reason};
    reason = why;
  }
  return {Path::kFallback, reason};
}

double cost(const Tile& tile, const ConvRequest& request, const DeviceTraits& /*device*/) {
  return round_up(request.out_channels, tile.columns) * (1.0 + 64.0 / tile.columns) *
         round_up(request.in_channels * size_of(request.dtype), tile.depth_bytes);
}

}  // namespace

std::span<const Tile> tiles_of(Path path, DType dtype) {
  if (path == Path::kWgmma) return kWgmmaTiles;
  return dtype == DType::kFloat32 ? std::span<const Tile>(kFloat32Tiles) : kMmaSyncTiles;
}

ConvPlan plan_conv(const ConvRequest& request, const DeviceTraits& device) {
  ConvPlan plan{choose_path(request, device)};
  if (plan.choice.path != Path::kWgmma && plan.choice.path != Path::kMmaSync) return plan;
  double least = std::numeric_limits<double>::infinity();
  for (const Tile& tile : tiles_of(plan.choice.path, request.dtype)) {
    if (tile.shared_bytes(request.volume) > device.shared_bytes) continue;
    if (const double estimate = cost(tile, request, device); estimate < least) {
      least = estimate;
      plan.tile = tile;
    }
  }
  return plan;
}

}  // namespace detail
}  // namespace voxact
