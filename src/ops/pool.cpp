#include "voxact/pool.h"

#include "maps/checked_links.h"
#include "maps/checked_map.h"
#include "maps/cloud.h"
#include "maps/window_links.h"
#include "ops/pool_steps.h"
#include "ops/tree.h"

namespace voxact {

using namespace detail;

namespace {

struct Sides {
  std::int64_t read;
  std::int64_t written;
};

/// Returns the winners, or null. A gradient reads the side that they belong to.
Matrix check_pooling(const Pooling& pooling, Sides rows, bool gradient, const Checks& checks) {
  if (pooling.reduction == Reduction::kFirst) checks.fail("the reduction must be sum, mean or max");
  const char* const name = gradient ? "the gradients" : "the features";
  checks.features(name, pooling.features, rows.read);
  const std::int64_t channels = pooling.features.shape[1];
  checks.result("out", pooling.out, rows.written, name, pooling.features);
  if (pooling.matching) {
    if (pooling.reduction != Reduction::kSum) checks.fail("only a sum takes matching keys");
    const auto& [of_features, of_out] = *pooling.matching;
    checks.like("the features' keys", of_features, pooling.features);
    checks.like("out's keys", of_out, pooling.out);
    for (const ConstTensorView& keys : {of_features, of_out})
      checks.disjoint(pooling.out, "the keys", keys);
  }
  if (pooling.reduction != Reduction::kMax) return {};
  if (!pooling.winners) {
    if (gradient) checks.fail("the gradient of a maximum needs its winners");
    return {};
  }
  const TensorView& winners = *pooling.winners;
  checks.output("the winners", winners, {gradient ? rows.read : rows.written, channels},
                "[output rows, channels]");
  if (winners.dtype != DType::kInt32) checks.fail("the winners must be int32, not ", winners.dtype);
  checks.disjoint(pooling.out, "the winners", winners);
  if (!gradient) checks.disjoint(winners, name, pooling.features);
  return as_matrix(winners);
}

Summands summands_of(const Pooling& pooling, const Matrix& winners = {}) {
  if (!pooling.matching) return {pooling.features, winners.read_only()};
  return {pooling.features, {}, pooling.matching->of_features, pooling.matching->of_out};
}

const CheckedMap& passed(const VerifiedMap& verified, const Checks& checks, Backend& backend) {
  const CheckedMap& map = CheckedMap::of(verified);
  checks.on_device("the map", map.output().device());
  map.require_passed(backend);
  return map;
}

void sum_windows(const VerifiedLayout& map, const Summands& summands, const Row* divisors,
                 bool mean, const Packed& out, Backend& backend) {
  with_element(out.matrix.dtype, [&]<class E> {
    backend.run(SumWindows<E>{map, summands, divisors, mean, out, out.packs()},
                std::int64_t{map.positions} * out.packs());
  });
}

void sum_links(const GroupedLinks& links, const Summands& summands, const Segments& divisors,
               bool mean, const Packed& out, Backend& backend) {
  with_element(out.matrix.dtype, [&]<class E> {
    reduce_segments(SumLinks<E>{{links, summands, out}, divisors, mean}, links.targets, out.packs(),
                    backend);
  });
}

void pool_links(const GroupedLinks& links, const Pooling& pooling, const Matrix& winners,
                Backend& backend) {
  const Packed out = pooling.out;
  if (pooling.reduction != Reduction::kMax) {
    return sum_links(links, summands_of(pooling), {}, pooling.reduction == Reduction::kMean, out,
                     backend);
  }
  with_element(out.matrix.dtype, [&]<class E> {
    reduce_segments(MaxLinks<E>{{links, {pooling.features}, out}, winners}, links.targets,
                    out.packs(), backend);
  });
}

/// Link i joins row i to row i, so a winner's link is its row.
GroupedLinks links_of_identity(const CheckedMap& map) {
  return {Segments::uniform(map.output().bound(), 1), {}, {}, nullptr};
}

}  // namespace

WindowMap window_map(const CoordinateMap& input, const CoordinateMap& output,
                     const KernelShape& shape, const Context& context) {
  const Checks checks("window_map", context.device);
  check_sides(input, output, checks);
  const SiteSet& from = *Cloud::sites_of(input);
  const SiteSet& onto = *Cloud::sites_of(output);
  const Window window(shape, input.stride(), checks);
  if (!window.lattice || !pools_along_links(window, onto.has_repeats())) {
    return kernel_map(input, output, shape, context);
  }
  CacheKey key{Cloud::kLattice, from.identity(), onto.identity(),
               static_cast<int>(context.verification)};
  append(key, *window.lattice);
  append(key, rule_between(from, onto, window.bounds));
  return Cloud::of(input).links(std::move(key), Cloud::of(output).weak_from_this(), [&] {
    return window_links(from, onto, window, checks, *make_backend(context, checks.operation()));
  });
}

void pool(const VerifiedMap& verified, const Pooling& pooling, const Context& context) {
  const Checks checks("pool", context.device);
  const auto backend = make_backend(context, checks.operation());
  const CheckedMap& map = passed(verified, checks, *backend);
  const Matrix winners =
      check_pooling(pooling, {map.input().bound(), map.output().bound()}, false, checks);
  const VerifiedLayout layout = map.layout(*backend);
  if (layout.identity) return pool_links(links_of_identity(map), pooling, winners, *backend);
  const Packed out = pooling.out;
  if (pooling.reduction != Reduction::kMax) {
    return sum_windows(layout, summands_of(pooling), nullptr, pooling.reduction == Reduction::kMean,
                       out, *backend);
  }
  with_element(out.matrix.dtype, [&]<class E> {
    backend->run(MaxWindows<E>{layout, pooling.features, out, winners, out.packs()},
                 std::int64_t{layout.positions} * out.packs());
  });
}

void pool_gradient(const VerifiedMap& verified, const Pooling& pooling, const Context& context) {
  const Checks checks("pool_gradient", context.device);
  const auto backend = make_backend(context, checks.operation());
  const CheckedMap& map = passed(verified, checks, *backend);
  const Matrix winners =
      check_pooling(pooling, {map.output().bound(), map.input().bound()}, true, checks);
  const VerifiedLayout layout = map.layout(*backend);
  if (layout.identity) {
    return sum_links(links_of_identity(map), summands_of(pooling, winners), {}, false, pooling.out,
                     *backend);
  }
  if (map.output().has_repeats()) {
    checks.fail(
        "the output rows repeat sites, so the pool must be a cube or a window, and its map "
        "must come from window_map");
  }
  Buffer<Row> counts;
  if (pooling.reduction == Reduction::kMean) {
    counts = backend->allocate<Row>(map.output().bound());
    backend->run(CountInputs{layout, counts.data()}, layout.positions);
  }
  const VerifiedMap back = CheckedMap::reverse(verified, checks, *backend).map;
  sum_windows(passed(back, checks, *backend).layout(*backend), summands_of(pooling, winners),
              counts.data(), false, pooling.out, *backend);
}

void pool(const IndexMap& map, const Pooling& pooling, const Context& context) {
  const Checks checks("pool", context.device);
  checks.on_device("the index map", map.device());
  const Matrix winners =
      check_pooling(pooling, {map.source_rows(), map.target_rows()}, false, checks);
  const auto backend = make_backend(context, checks.operation());
  pool_links(CheckedLinks::grouped(map, *backend), pooling, winners, *backend);
}

void pool_gradient(const IndexMap& map, const Pooling& pooling, const Context& context) {
  const Checks checks("pool_gradient", context.device);
  checks.on_device("the index map", map.device());
  const Matrix winners =
      check_pooling(pooling, {map.target_rows(), map.source_rows()}, true, checks);
  const auto backend = make_backend(context, checks.operation());
  GroupedLinks back = CheckedLinks::grouped(map.reversed(), *backend);
  if (pooling.reduction == Reduction::kMax) back.weights = nullptr;
  const bool mean = pooling.reduction == Reduction::kMean;
  sum_links(back, summands_of(pooling, winners),
            mean ? CheckedLinks::grouped(map, *backend).targets : Segments{}, false, pooling.out,
            *backend);
}

}  // namespace voxact
