#include "core/checks.h"
#include "runtime/self_test/trials.h"
#include "voxact/pool.h"
#include "voxact/relations.h"
#include "voxact/sparse_product.h"
#include "voxact/verify.h"
#include "voxact/voxel_generator.h"
#include "voxact/voxelize.h"

namespace voxact::detail {
namespace {

constexpr DType kInt = DType::kInt32;

/// Builds the map at the full level, and keeps its rows and its table.
CoordinateMap try_map(Bench& bench, const std::string& name, const CoordinateMap& from,
                      const KernelShape& shape) {
  Context context = bench.context();
  context.verification = Verification::kFull;
  const CoordinateMap onto = output_coordinates(from, shape, context);
  const VerifiedMap map = kernel_map(from, onto, shape, context);
  bench.keep("the rows of the " + name, onto);
  map.copy_table(bench.result("the " + name, kInt, {map.volume(), bench.rows(onto)}), context);
  return onto;
}

void try_verifier(Bench& bench) {
  const Context& context = bench.context();
  const CoordinateMap sites = bench.cloud(300, 8);
  const std::int64_t rows = bench.rows(sites);
  const TensorView table = bench.result("the imported map", kInt, {27, rows});
  kernel_map(sites, sites, {}, context).copy_table(table, context);
  std::ignore = verify_table(table, sites, sites, {}, context).value();
  const TensorView wrong = bench.indices({27, rows}, static_cast<int>(rows));
  if (verify_table(wrong, sites, sites, {}, context).map)
    throw Error("the verifier passed a map of random rows");
}

void keep_links(Bench& bench, const std::string& name, const IndexMap& map) {
  map.copy_by_target(bench.result("the starts of " + name, kInt, {map.target_rows() + 1}),
                     bench.result("the sources of " + name, kInt, {map.links()}), bench.context());
}

void try_voxel_generator(Bench& bench) {
  // Fewer than the points fill, so that every row is written.
  constexpr std::int64_t kVoxels = 300;
  constexpr std::int64_t kPoints = 2000;
  generate_voxels({.points = bench.features({kPoints, 4}),
                   .low = {-1, -1, -0.5},
                   .voxel_size = {0.25, 0.25, 0.25},
                   .grid = {8, 8, 6},
                   .pads_with_mean = true,
                   .voxels = bench.result("the generator's voxels", {kVoxels, 3, 4}),
                   .cells = bench.result("the generator's cells", kInt, {kVoxels, 3}),
                   .counts = bench.result("the generator's counts", kInt, {kVoxels}),
                   .voxel_of_point = bench.result("the generator's inverse", kInt, {kPoints})},
                  bench.context());
}

}  // namespace

void try_maps(Bench& bench) {
  const Context& context = bench.context();
  const CoordinateMap fine = bench.cloud(6000, 24);
  try_map(bench, "size-3 map", fine, {});
  const CoordinateMap coarse = try_map(bench, "strided map", fine, {.size = 2, .stride = 2});
  try_map(bench, "transposed map", coarse, {.size = 2, .stride = 2, .transposed = true});
  try_map(bench, "generative map", coarse,
          {.size = 2, .stride = 2, .transposed = true, .generative = true});
  try_map(
      bench, "bounded map", fine,
      {.stride = 2, .region = Region::kWindow, .generative = true, .padding = 1, .bounds = {5}});
  try_verifier(bench);

  const Related kept = prune(fine, bench.indices({bench.rows(fine)}, 2), context);
  bench.keep("the pruned rows", kept.map);
  const Related both = unite(std::array{kept.map, bench.cloud(1000, 24)}, context);
  bench.keep("the union", both.map);
  keep_links(bench, "the union", both.links);
  keep_links(bench, "the samples", group_by_sample(bench.points(1000, 8), context).links);
  keep_links(bench, "the dense grid",
             place_in_grid(coarse, {{2, 13, 13, 13}, {-12, -12, -12}, 2}, context));
}

void try_points(Bench& bench) {
  constexpr std::int64_t kPoints = 2000;
  constexpr std::int64_t kChannels = 6;
  const Context& context = bench.context();
  const TensorView points = bench.points(kPoints, 8);
  const Voxels voxels = insert_coordinates(points, 1, context);
  const std::int64_t rows = bench.rows(voxels.map());
  voxels.copy_inverse(bench.result("the points' voxels", kInt, {kPoints}), context);
  const TensorView x = bench.features({kPoints, kChannels});
  for (const auto& [name, reduction] : {std::pair{"the voxels' first points", Reduction::kFirst},
                                        {"the voxels' means", Reduction::kMean},
                                        {"the voxels' maxima", Reduction::kMax}}) {
    voxels.reduce(x, reduction, bench.result(name, {rows, kChannels}), context);
  }
  const IndexMap corners = locate(voxels.map(), points, Match::kCorners, context);
  pool(corners,
       {bench.features({rows, kChannels}), bench.result("the interpolation", {kPoints, kChannels})},
       context);
  pool(corners.reversed(), {x, bench.result("the splat", {rows, kChannels})}, context);
  try_voxel_generator(bench);
}

void try_index_lists(Bench& bench) {
  constexpr int kSources = 500;
  constexpr std::int64_t kLinks = 3000;
  constexpr std::int64_t kChannels = 8;
  const Context& context = bench.context();
  // Few targets have long segments, which are summed as trees.
  for (const int targets : {3, 700}) {
    const std::string of = text(" of ", targets, " segments");
    const IndexMap map = index_map({{kSources, bench.indices({kLinks}, kSources)},
                                    {targets, bench.indices({kLinks}, targets)}},
                                   context);
    const TensorView x = bench.features({kSources, kChannels}, -1, 2);
    const Bench::Shape out = {targets, kChannels};
    pool(map, {x, bench.result("the sums" + of, out)}, context);
    pool(map, {x, bench.result("the maxima" + of, out), Reduction::kMax}, context);
    multiply_sparse(map, {bench.features({kLinks}, 0, 1), x, bench.result("the product" + of, out)},
                    context);
    value_gradient(map,
                   {x, bench.features(out), bench.result("the values' gradient" + of, {kLinks})},
                   context);
  }
}

}  // namespace voxact::detail
