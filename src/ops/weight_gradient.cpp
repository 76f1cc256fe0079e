#include <algorithm>

#include "maps/checked_map.h"
#include "ops/conv_plan.h"
#include "ops/convolution.h"
#include "ops/direct.h"
#include "ops/direct_steps.h"
#include "ops/fallback.h"
#include "ops/outer_problem.h"
#include "ops/tree.h"

namespace voxact {

using namespace detail;

namespace {

void check_operands(const CheckedMap& map, const WeightGradient& call, const Checks& checks) {
  checks.features("the features", call.features, map.input().bound());
  checks.features("the gradients", call.out_gradient, map.output().bound());
  if (call.out_gradient.dtype != call.features.dtype) {
    checks.fail("the features are ", call.features.dtype, " but the gradients are ",
                call.out_gradient.dtype, "; convert one to the other");
  }
  check_weights(map, call.out, call.groups, checks);
  checks.output("out", call.out,
                {map.volume(), call.features.shape[1] / call.groups, call.out_gradient.shape[1]},
                "[offsets, in channels / groups, out channels]");
  if (call.features.shape[1] % call.groups != 0) {
    checks.fail(call.groups, " groups do not divide ", call.features.shape[1], " channels");
  }
  checks.floating("out", call.out);
  checks.disjoint(call.out, "the features", call.features);
  checks.disjoint(call.out, "the gradients", call.out_gradient);
}

void sum_depthwise(const PairsByOffset& lists, const WeightGradient& call, Backend& backend) {
  // A large kernel has many pairs, and long leaves keep their sums small beside the features.
  constexpr int kLeafBits = 7;
  const ConstPacked features = call.features;
  const Matrix out{call.out.data, call.out.dtype, call.out.strides[0], call.out.strides[2]};
  with_element(call.features.dtype, [&]<class E> {
    reduce_segments(SumPairProducts<E>{lists.pairs, features, call.out_gradient, out},
                    lists.offsets, features.packs(), backend, kLeafBits);
  });
}

/// A small layer has many slots to an offset, and needs a thread for each element.
int sum_width(const Matrix& partials, std::int64_t elements, int group_out) {
  constexpr int kWide = SumPartials::kWide;
  const bool in_runs = partials.dtype == DType::kFloat32 && group_out % kWide == 0 &&
                       partials.row_stride % kWide == 0;
  return in_runs && elements >= 128 * 128 ? kWide : 1;
}

}  // namespace

PathChoice weight_gradient(const VerifiedMap& verified, const WeightGradient& call,
                           const Context& context) {
  const Checks checks("weight_gradient", context.device);
  const CheckedMap& map = CheckedMap::of(verified);
  checks.on_device("the map", map.output().device());
  const auto backend = make_backend(context, checks.operation());
  map.require_passed(*backend);
  check_operands(map, call, checks);

  const PairLists& pair_lists = map.pair_lists(*backend);
  const PairsByOffset lists = pair_lists.view(*backend);
  const auto group_in = static_cast<int>(call.out.shape[1]);
  const auto group_out = static_cast<int>(call.out.shape[2] / call.groups);
  const OuterPlan plan = plan_weight_gradient({.dtype = call.features.dtype,
                                               .rows = lists.offsets.places,
                                               .volume = map.volume(),
                                               .in_channels = group_in,
                                               .out_channels = group_out,
                                               .forced = call.path,
                                               .groups = call.groups},
                                              backend->traits());
  if (plan.choice.path == Path::kFallback && !lists.counted)
    checks.fail("the fallback path waits for the host, so it cannot follow a captured map");
  const bool depthwise = plan.choice.path == Path::kDirect;
  if (depthwise && !(suits_depthwise_kernel(as_matrix(call.features), call.groups, *backend) &&
                     suits_depthwise_kernel(as_matrix(call.out_gradient), call.groups, *backend))) {
    sum_depthwise(lists, call, *backend);
    return plan.choice;
  }

  const Matrix out{call.out.data, call.out.dtype, call.out.strides[1], call.out.strides[2]};
  for (int group = 0; group < call.groups; group += plan.groups_at_once) {
    const int groups = std::min(plan.groups_at_once, call.groups - group);
    const OuterProblem problem{
        .pairs = lists.pairs,
        .chunks = {lists.offsets, lists.counted ? plan.chunk : 0, plan.rule},
        .features = as_matrix(call.features).from_column(group * group_in),
        .gradients = as_matrix(call.out_gradient).from_column(group * group_out),
        .input_rows = map.input().bound(),
        .output_rows = map.output().bound(),
        .in_channels = groups * group_in,
        .out_channels = groups * group_out,
        .allow_tf32 = call.allow_tf32};
    Partials partials = {};
    if (lists.offsets.places > 0) {
      partials = plan.choice.path == Path::kFallback
                     ? sum_outer_products_unfused(problem, pair_lists.host_offsets(), *backend)
                     : backend->sum_outer_products(problem, plan);
    }
    const std::int64_t elements = std::int64_t{group_in} * problem.out_channels;
    // A depthwise slot is one row, with nothing to drop.
    const int kept_out = depthwise ? problem.out_channels : group_out;
    const int width = sum_width(partials.sums.matrix, elements, kept_out);
    backend->run(SumPartials{.chunks = problem.chunks,
                             .partials = partials.sums.matrix.read_only(),
                             .slot_rows = partials.slot_rows,
                             .group_in = group_in,
                             .group_out = kept_out,
                             .out_channels = problem.out_channels,
                             .out = out.from_column(group * group_out),
                             .out_offset_stride = call.out.strides[0],
                             .width = width},
                 elements / width, map.volume());
  }
  return plan.choice;
}

}  // namespace voxact
