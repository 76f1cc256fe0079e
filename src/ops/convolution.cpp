#include "ops/convolution.h"

#include <cmath>

#include "core/checks.h"
#include "maps/checked_map.h"
#include "ops/conv_plan.h"
#include "ops/fallback.h"

namespace voxact {
namespace detail {
namespace {

constexpr std::int64_t kMaxChannels = 1 << 20;

void check_operands(const CheckedMap& map, const Convolution& conv, const Checks& checks) {
  checks.tensor("the features", conv.features, 2, "[rows, channels]");
  checks.tensor("the weights", conv.weights, 3, "[offsets, in channels, out channels]");
  checks.floating("the features", conv.features);
  if (conv.weights.dtype != conv.features.dtype) {
    checks.fail("the features are ", conv.features.dtype, " but the weights are ",
                conv.weights.dtype, "; convert one to the other");
  }
  const auto [volume, in, out] = conv.weights.shape;
  if (volume != map.volume()) {
    checks.fail("the weights ", shape_text(conv.weights), " have ", volume, " offsets but the ",
                map.name(), " has ", map.volume());
  }
  if (conv.features.shape[1] != in) {
    checks.fail("the features have ", conv.features.shape[1], " channels but the weights ",
                shape_text(conv.weights), " take ", in);
  }
  if (std::min(in, out) < 1 || std::max(in, out) > kMaxChannels) {
    checks.fail("the weights ", shape_text(conv.weights), " must have 1 to ", kMaxChannels,
                " channels on each side");
  }
}

void check_rows(const Convolution& conv, std::int64_t inputs, std::int64_t outputs,
                const Checks& checks) {
  if (conv.features.shape[0] != inputs) {
    checks.fail("the features have ", conv.features.shape[0], " rows but the map ",
                conv.padded ? "has capacity for " : "was built for ", inputs,
                "; build the map from these features' coordinates");
  }
  checks.output("out", conv.out, {outputs, conv.weights.shape[2]}, "[output rows, out channels]");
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

EpilogueTerms checked_epilogue(const Convolution& conv, const Checks& checks) {
  const Epilogue& epilogue = conv.epilogue;
  const auto vector = [&](const char* name, const std::optional<ConstTensorView>& view) {
    if (!view) return ConstMatrix{};
    checks.shaped(name, *view, {conv.out.shape[1]}, "[out channels]");
    checks.floating(name, *view);
    checks.disjoint(conv.out, name, *view);
    return as_matrix(*view);
  };
  if (const auto& residual = epilogue.residual) {
    checks.shaped("the residual", *residual, {conv.out.shape[0], conv.out.shape[1]},
                  "[output rows, out channels]");
    if (residual->dtype != conv.out.dtype) {
      checks.fail("the residual is ", residual->dtype, " but the features are ", conv.out.dtype);
    }
    checks.disjoint(conv.out, "the residual", *residual);
  }
  if (!(epilogue.epsilon >= 0)) checks.fail("epsilon must be 0 or more, not ", epilogue.epsilon);
  if (!std::isfinite(epilogue.negative_slope)) {
    checks.fail("the negative slope must be finite, not ", epilogue.negative_slope);
  }
  return {.mean = vector("the mean", epilogue.mean),
          .variance = vector("the variance", epilogue.variance),
          .scale = vector("the scale", epilogue.scale),
          .bias = vector("the bias", epilogue.bias),
          .residual = epilogue.residual ? as_matrix(*epilogue.residual) : ConstMatrix{},
          .epsilon = epilogue.epsilon,
          .negative_slope = epilogue.negative_slope,
          .activation = epilogue.activation};
}

}  // namespace

PathChoice convolve_with_tile(const VerifiedMap& verified, const Convolution& conv,
                              const std::optional<Tile>& tile, const Context& context) {
  const Checks checks("conv", context.device);
  const CheckedMap& map = CheckedMap::of(verified);
  checks.on_device("the map", map.output().device());
  check_operands(map, conv, checks);

  const auto backend = make_backend(context);
  const bool full = context.verification == Verification::kFull;
  ConvPlan plan = plan_conv({.dtype = conv.features.dtype,
                             .rows = map.output().bound(),
                             .volume = map.volume(),
                             .in_channels = static_cast<int>(conv.weights.shape[1]),
                             .out_channels = static_cast<int>(conv.weights.shape[2]),
                             .forced = conv.path},
                            backend->traits());
  plan.tile = tile.value_or(plan.tile);
  const bool fused = plan.choice.path != Path::kFallback;
  // Passing leaves both counts on the host.
  if (!conv.padded || full || !fused) map.require_passed(*backend);
  const auto rows_of = [&](const SiteSet& side) {
    return conv.padded ? side.capacity() : side.bound();
  };
  check_rows(conv, rows_of(map.input()), rows_of(map.output()), checks);

  const ConstTensorView& weights = conv.weights;
  const ConvProblem problem{
      .map = map.layout(*backend),
      .features = as_matrix(conv.features),
      .weights = {{weights.data, weights.dtype, weights.strides[1], weights.strides[2]},
                  weights.strides[0]},
      .out = as_matrix(conv.out),
      .epilogue = checked_epilogue(conv, checks),
      .input_rows = map.input().bound(),
      .in_channels = static_cast<int>(weights.shape[1]),
      .out_channels = static_cast<int>(weights.shape[2]),
      .allow_tf32 = conv.allow_tf32};
  const Row rows = map.output().bound();
  if (rows == 0) return plan.choice;

  fused ? backend->convolve(problem, plan) : convolve_fallback(problem, rows, *backend);
  if (full && fused) {
    compare_with_fallback(problem, rows,
                          text("the ", path_name(plan.choice.path), " path on the ", map.name()),
                          *backend);
  }
  return plan.choice;
}

}  // namespace detail

PathChoice convolve(const VerifiedMap& map, const Convolution& convolution,
                    const Context& context) {
  return detail::convolve_with_tile(map, convolution, std::nullopt, context);
}

}  // namespace voxact
