#include "ops/convolution.h"

#include <utility>

#include "core/capture.h"
#include "maps/checked_map.h"
#include "ops/conv_plan.h"
#include "ops/direct.h"
#include "ops/epilogue.h"
#include "ops/fallback.h"
#include "ops/training.h"
#include "voxact/pool.h"

namespace voxact {
namespace detail {
namespace {

/// The weights as one direction of a convolution reads them.
struct Direction {
  Weights weights;
  int in_channels;  ///< Of each group, as are the output's.
  int out_channels;

  explicit Direction(const Convolution& conv)
      : in_channels(static_cast<int>(conv.weights.shape[1])),
        out_channels(static_cast<int>(conv.weights.shape[2] / conv.groups)) {
    const auto [offset, in, out] = conv.weights.strides;
    weights = {{conv.weights.data, conv.weights.dtype, in, out}, offset, out_channels * out};
  }

  void transpose() {
    std::swap(weights.first.row_stride, weights.first.column_stride);
    std::swap(in_channels, out_channels);
  }

  void mirror(int volume) {
    weights.first = weights.of(volume - 1);
    weights.offset_stride = -weights.offset_stride;
  }
};

/// Returns the forward direction.
Direction check_operands(const CheckedMap& map, const Convolution& conv, const Checks& checks) {
  checks.on_device("the map", map.output().device());
  checks.tensor("the features", conv.features, 2, "[rows, channels]");
  check_weights(map, conv.weights, conv.groups, checks);
  checks.floating("the features", conv.features);
  if (conv.weights.dtype != conv.features.dtype) {
    checks.fail("the features are ", conv.features.dtype, " but the weights are ",
                conv.weights.dtype, "; convert one to the other");
  }
  return Direction(conv);
}

void check_rows(const Convolution& conv, const Direction& direction, std::int64_t inputs,
                std::int64_t outputs, const Checks& checks) {
  if (const int taken = direction.in_channels * conv.groups; conv.features.shape[1] != taken) {
    checks.fail("the features have ", conv.features.shape[1], " channels but the weights ",
                shape_text(conv.weights), " take ", taken);
  }
  if (conv.features.shape[0] != inputs) {
    checks.fail("the features have ", conv.features.shape[0], " rows but the map ",
                conv.padded ? "has capacity for " : "was built for ", inputs,
                "; build the map from these features' coordinates");
  }
  checks.output("out", conv.out, {outputs, direction.out_channels * conv.groups},
                "[output rows, out channels]");
  if (conv.out.dtype != conv.features.dtype) {
    checks.fail("out is ", conv.out.dtype, " but the features are ", conv.features.dtype);
  }
  if (outputs > 0 && conv.out.shape[1] > 1 && conv.out.strides[1] != 1) {
    checks.fail("the channels of out must be adjacent in memory, but have stride ",
                conv.out.strides[1]);
  }
  checks.disjoint(conv.out, "the features", conv.features);
  checks.disjoint(conv.out, "the weights", conv.weights);
}

void run_path(const CheckedMap& map, const ConvProblem& problem, const ConvPlan& plan,
              Backend& backend) {
  const bool full = backend.context().verification == Verification::kFull;
  const Path path = plan.choice.path;
  const Row rows = map.output().bound();
  if (path == Path::kDirect) convolve_directly(problem, plan, backend);
  for (int group = 0; group < problem.groups && (full || path != Path::kDirect); ++group) {
    const ConvProblem own = problem.group(group);
    if (path == Path::kFallback) {
      convolve_fallback(own, rows, backend);
      continue;
    }
    if (path != Path::kDirect) backend.convolve(own, plan);
    if (!full) continue;
    compare_with_fallback(own, rows, text("the ", path_name(path), " path on the ", map.name()),
                          backend);
  }
}

PathChoice run(const CheckedMap& map, const Convolution& conv, const Direction& direction,
               const std::optional<Tile>& tile, const std::optional<Moments>& moments,
               const Checks& checks, Backend& backend) {
  const bool full = backend.context().verification == Verification::kFull;
  // Passing leaves both counts and the density on the host.
  if (!conv.padded || full) map.require_passed(backend);
  ConvPlan plan = plan_conv({.dtype = conv.features.dtype,
                             .rows = map.output().bound(),
                             .volume = map.volume(),
                             .in_channels = direction.in_channels,
                             .out_channels = direction.out_channels,
                             .forced = conv.path,
                             .groups = conv.groups,
                             .density = map.density()},
                            backend.traits());
  plan.tile = tile.value_or(plan.tile);
  const Path path = plan.choice.path;
  if (path == Path::kFallback) map.require_passed(backend);
  const auto rows_of = [&](const SiteSet& side) {
    return conv.padded ? side.capacity() : side.bound();
  };
  check_rows(conv, direction, rows_of(map.input()), rows_of(map.output()), checks);

  const Row rows = map.output().bound();
  const bool fuses_moments =
      moments && rows > 0 && path != Path::kDirect && path != Path::kFallback;
  const ConvProblem problem{
      .map = map.layout(backend),
      .features = as_matrix(conv.features),
      .weights = direction.weights,
      .out = as_matrix(conv.out),
      .epilogue = checked_epilogue(conv.epilogue, conv.out, 1, conv.out, checks),
      .input_rows = map.input().bound(),
      .in_channels = direction.in_channels,
      .out_channels = direction.out_channels,
      .allow_tf32 = conv.allow_tf32,
      .groups = conv.groups,
      .moments = fuses_moments ? checked_moments(*moments, conv.out, checks) : ColumnMoments{}};
  if (rows > 0) run_path(map, problem, plan, backend);
  if (moments && !fuses_moments)
    measure_batch({conv.out, problem.map.live_rows}, *moments, backend);
  return plan.choice;
}

}  // namespace

void check_weights(const CheckedMap& map, const ConstTensorView& weights, int groups,
                   const Checks& checks) {
  checks.tensor("the weights", weights, 3, "[offsets, in channels, out channels]");
  const auto [volume, in, out] = weights.shape;
  if (volume != map.volume()) {
    checks.fail("the weights ", shape_text(weights), " have ", volume, " offsets but the ",
                map.name(), " has ", map.volume());
  }
  if (groups < 1 || out % groups != 0) {
    checks.fail(groups, " groups do not divide the out channels of the weights ",
                shape_text(weights));
  }
  if (std::min(in, out) < 1 || std::max(in, out) > kMaxChannels || in * groups > kMaxChannels) {
    checks.fail("the weights ", shape_text(weights), " must have 1 to ", kMaxChannels,
                " channels on each side");
  }
}

PathChoice convolve_with_tile(const VerifiedMap& verified, const Convolution& conv,
                              const std::optional<Tile>& tile, const Context& context,
                              const std::optional<Moments>& moments) {
  const Checks checks("conv", context.device);
  const CheckedMap& map = CheckedMap::of(verified);
  const Direction direction = check_operands(map, conv, checks);
  map.note_convolution();
  return run(map, conv, direction, tile, moments, checks,
             *make_backend(context, checks.operation()));
}

PathChoice convolve_and_measure(const VerifiedMap& map, const Convolution& convolution,
                                const Moments& moments, const Context& context) {
  return convolve_with_tile(map, convolution, std::nullopt, context, moments);
}

}  // namespace detail

PathChoice convolve(const VerifiedMap& map, const Convolution& convolution,
                    const Context& context) {
  return detail::convolve_with_tile(map, convolution, std::nullopt, context);
}

PathChoice input_gradient(const VerifiedMap& map, const Convolution& convolution,
                          const Context& context) {
  using namespace detail;
  const Checks checks("input_gradient", context.device);
  Direction direction = check_operands(CheckedMap::of(map), convolution, checks);
  const auto backend = make_backend(context, checks.operation());
  const Reversal back = CheckedMap::reverse(map, checks, *backend);
  direction.transpose();
  if (back.mirrored) direction.mirror(map.volume());
  Convolution call = convolution;
  Buffer<std::byte> memory;
  if (back.stacking) {
    checks.features("the gradients", call.features, back.stacking->source_rows());
    const DType dtype = call.features.dtype;
    const std::int64_t rows = back.stacking->target_rows();
    const std::int64_t channels = call.features.shape[1];
    memory = scratch(Scratch::kStacked, rows * channels * size_of(dtype), *backend);
    const TensorView stacked = make_view(memory.data(), dtype, {rows, channels}, context.device);
    pool(*back.stacking, {call.features, stacked}, context);
    call.features = stacked;
    // Captured links have a spare row after those of the stack.
    call.features.shape[0] = back.stacking->links();
  }
  return run(CheckedMap::of(back.map), call, direction, std::nullopt, std::nullopt, checks,
             *backend);
}

}  // namespace voxact
