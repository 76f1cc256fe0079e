#include "core/checks.h"
#include "ops/conv_plan.h"
#include "ops/convolution.h"
#include "runtime/self_test/trials.h"
#include "voxact/normalization.h"
#include "voxact/pool.h"

namespace voxact::detail {
namespace {

struct Layer {
  int in;
  int out;
  int groups = 1;
};

std::vector<Layer> layers_for(Path path) {
  // Between them, these get each tile of the weight gradients from the planner.
  if (uses_tensor_cores(path)) return {{16, 32}, {54, 36}, {96, 96}, {72, 184}, {128, 256}};
  if (path == Path::kDirect) return {{5, 7}, {12, 12, 4}, {7, 7, 7}, {64, 64, 64}, {96, 96, 96}};
  return {{5, 7}, {16, 24}};
}

/// The same numbers, read as if the last two axes were swapped.
TensorView transposed(TensorView weights) {
  std::swap(weights.shape[1], weights.shape[2]);
  std::swap(weights.strides[1], weights.strides[2]);
  return weights;
}

void try_layer(Bench& bench, const VerifiedMap& map, std::int64_t rows, Layer layer, Path tested) {
  const auto [in, out, groups] = layer;
  const std::string of = text(" of a layer from ", in, " to ", out, " channels");
  const Path other = tested == Path::kCpu ? Path::kFallback : Path::kCpu;
  const Path path = bench.is_reference() ? other : tested;
  const TensorView x = bench.features({rows, in});
  const TensorView gradient = bench.features({rows, out});
  const TensorView weights = bench.features({map.volume(), in / groups, out});
  const Convolution plain{.features = x,
                          .weights = weights,
                          .out = {},
                          .path = path,
                          .allow_tf32 = bench.tf32(),
                          .groups = groups};

  Convolution fused = plain;
  fused.weights = transposed(bench.features({map.volume(), out, in / groups}));
  fused.epilogue = {.scale = bench.features({out}),
                    .bias = bench.features({out}),
                    .residual = bench.features({rows, out}),
                    .activation = Activation::kLeakyRelu,
                    .negative_slope = 0.25};
  std::vector<std::optional<Tile>> tiles{std::nullopt};
  if (uses_tensor_cores(path))
    std::ranges::copy(tiles_of(path, bench.dtype()), back_inserter(tiles));
  for (std::size_t tile = 0; tile < tiles.size(); ++tile) {
    for (auto [name, conv] : {std::pair{"the result", plain}, {"the fused result", fused}}) {
      conv.out = bench.result(name + of, bench.dtype(), {rows, out},
                              tile == 0 ? "" : text(" with tile ", tile - 1));
      convolve_with_tile(map, conv, tiles[tile], bench.context());
    }
  }

  Convolution back = plain;
  back.features = gradient;
  back.out = bench.result("the input gradient" + of, {rows, in});
  input_gradient(map, back, bench.context());
  weight_gradient(
      map,
      {.features = x,
       .out_gradient = gradient,
       .out = bench.result("the weight gradient" + of, {map.volume(), in / groups, out}),
       .path = path,
       .allow_tf32 = bench.tf32(),
       .groups = groups},
      bench.context());
}

void try_norm(Bench& bench, std::int64_t rows, int channels,
              const std::optional<IndexMap>& samples) {
  const std::string of =
      text(" of ", samples ? "an instance" : "a batch", " norm of ", channels, " channels");
  const Context& context = bench.context();
  const DType wide = accumulator_of(bench.dtype());
  const std::int64_t cells = channels * (samples ? samples->target_rows() : 1);
  const Moments moments{bench.result("the mean" + of, wide, {cells}),
                        bench.result("the variance" + of, wide, {cells})};
  const Normalization norm{bench.features({rows, channels}, -1, 3),
                           samples,
                           {.mean = moments.mean,
                            .variance = moments.variance,
                            .epsilon = 1e-5,
                            .scale = bench.features({channels}),
                            .bias = bench.features({channels})}};
  measure_moments(norm, moments, context);

  Normalization fused = norm;
  fused.terms.residual = bench.features({rows, channels});
  fused.terms.activation = Activation::kRelu;
  normalize(fused, bench.result("the result" + of, {rows, channels}), std::nullopt, context);

  // Without the ReLU, whose slope near 0 depends on rounding.
  const NormResult result{bench.features({rows, channels}, -1, 2)};
  const TensorView sums = bench.result("the parameters' gradients" + of, wide, {2, cells});
  sum_norm_gradients(norm, result, sums, context);
  norm_gradients(norm, result, {sums, bench.result("the gradient" + of, {rows, channels})},
                 context);
}

}  // namespace

void try_convolutions(Bench& bench, Path path) {
  const CoordinateMap sites = bench.cloud(uses_tensor_cores(path) ? 700 : 300, 10);
  const VerifiedMap map = kernel_map(sites, sites, {}, bench.context());
  for (const Layer layer : layers_for(path)) try_layer(bench, map, bench.rows(sites), layer, path);
}

void try_pooling(Bench& bench) {
  const Context& context = bench.context();
  const CoordinateMap fine = bench.cloud(600, 12);
  // The larger window follows an index map, and the smaller a kernel map.
  for (const auto& [size, channels] : {std::pair{3, 16}, {3, 5}, {5, 8}}) {
    const KernelShape shape{.size = size, .stride = 2};
    const CoordinateMap coarse = output_coordinates(fine, shape, context);
    const TensorView x = bench.features({bench.rows(fine), channels});
    const TensorView gradient = bench.features({bench.rows(coarse), channels});
    const auto pool_along = [&](const auto& map) {
      for (const auto& [name, reduction] :
           {std::pair{"mean", Reduction::kMean}, {"maximum", Reduction::kMax}}) {
        const std::string of =
            text(" of a size-", size, " ", name, " of ", x.shape[1], " channels");
        const Bench::Shape out = {gradient.shape[0], x.shape[1]};
        std::optional<TensorView> winners;
        if (reduction == Reduction::kMax)
          winners = bench.result("the winners" + of, DType::kInt32, out);
        pool(map, {x, bench.result("the result" + of, out), reduction, winners}, context);
        pool_gradient(map,
                      {gradient, bench.result("the gradient" + of, {x.shape[0], x.shape[1]}),
                       reduction, winners},
                      context);
      }
    };
    std::visit(pool_along, window_map(fine, coarse, shape, context));
  }
}

void try_norms(Bench& bench) {
  constexpr std::int64_t kRows = 1500;
  const IndexMap samples = index_map({{kRows}, {3, bench.indices({kRows}, 3)}}, bench.context());
  for (const int channels : {5, 32}) {
    try_norm(bench, kRows, channels, std::nullopt);
    try_norm(bench, kRows, channels, samples);
  }
}

}  // namespace voxact::detail
