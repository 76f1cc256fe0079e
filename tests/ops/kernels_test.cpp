// What only the fused GPU kernels can get wrong: narrow copies, rings of stages and tensor maps.
#include <cmath>
#include <limits>

#include "ops/convolution.h"
#include "ops/tiles_sm90.h"
#include "support/conv_case.h"

namespace voxact::test {
namespace {

using detail::text;
using detail::Tile;

constexpr std::array kFusedDTypes{DType::kFloat16, DType::kBFloat16, DType::kFloat32};

class Kernels : public ConvRig {
 protected:
  void SetUp() override {
    ConvRig::SetUp();
    if (!IsSkipped() && !backend_->traits().has_mma_sync) GTEST_SKIP() << "no fused GPU path";
  }

  /// Runs `conv` into a fresh `out` with each tile of each path, and calls `check(out)` for the
  /// first of a path. The others must have its bits.
  void with_every_tile(const VerifiedMap& map, Convolution conv,
                       const std::function<void(const Tensor&)>& check) {
    for (const Path path : paths(conv.features.dtype)) {
      if (path == Path::kFallback) continue;
      std::vector<std::byte> first;
      for (const Tile& tile : detail::tiles_of(path, conv.features.dtype)) {
        SCOPED_TRACE(text(path_name(path), ' ', conv.features.dtype, ' ', conv.weights.shape[1],
                          " to ", conv.weights.shape[2], ' ', ::testing::PrintToString(tile)));
        const Tensor out = tensor(conv.out.dtype, {conv.out.shape[0], conv.out.shape[1]});
        conv.out = out;
        conv.path = path;
        detail::convolve_with_tile(map, conv, tile, context_);
        const std::vector<std::byte> bits = backend_->fetch_all(out.memory);
        if (first.empty()) {
          check(out);
          first = bits;
        }
        EXPECT_TRUE(bits == first);
      }
    }
  }

  void expect_right_with_every_tile(const ConvCase& made, const Convolution& conv) {
    with_every_tile(made.map, conv, [&](const Tensor& out) { expect_close(out, made.expected); });
  }
};

TEST_P(Kernels, MoveRowsThatAreNotWholeChunks) {
  for (const DType dtype : kFusedDTypes) {
    for (const auto& [in, out] :
         {std::pair{2, 6}, {12, 10}, {54, 36}, {108, 54}, {134, 252}, {67, 69}}) {
      const Layer layer{
          .dtype = dtype, .in = in, .out = out, .cloud = {.points = 200, .extent = 6}};
      ConvCase made = make_case(layer);
      expect_gradients(layer, made);
      const Tensor residual = random(dtype, {made.out.view.shape[0], out});
      std::ranges::transform(made.expected, values_of(residual), made.expected.begin(),
                             std::plus());
      Convolution conv = made.on({});
      conv.epilogue.residual = residual;
      expect_right_with_every_tile(made, conv);
    }
  }
}

TEST_P(Kernels, ReadNothingBesideAColumnSlice) {
  constexpr int kWide = 88;
  for (const DType dtype : kFusedDTypes) {
    const ConvCase made = make_case({.dtype = dtype, .in = 72, .out = 40});
    const std::int64_t rows = made.features.view.shape[0];
    const std::vector<double> features = values_of(made.features);
    for (const int first : {1, 2, 4, 8}) {
      std::vector values(rows * kWide, std::numeric_limits<double>::quiet_NaN());
      for (std::int64_t i = 0; i < rows * 72; ++i)
        values[i / 72 * kWide + first + i % 72] = features[i];
      const Tensor wide = tensor(dtype, {rows, kWide}, values);
      Convolution conv = made.on({});
      conv.features.data = detail::as_matrix(wide.view).address(0, first);
      conv.features.strides[0] = kWide;
      expect_right_with_every_tile(made, conv);
    }
  }
}

TEST_P(Kernels, ReadWeightsWithAnyStrides) {
  constexpr std::int64_t kIn = 72;
  constexpr std::int64_t kOut = 136;
  context_.verification = Verification::kFull;
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    const ConvCase made = make_case({.dtype = dtype, .in = kIn, .out = kOut});
    // [out][offset][in], [in][offset][out], [in][out][offset], and three broadcasts.
    for (const std::array<std::int64_t, 3> strides : {std::array<std::int64_t, 3>{kIn, 1, 27 * kIn},
                                                      {kOut, 27 * kOut, 1},
                                                      {1, 27 * kOut, 27},
                                                      {0, kOut, 1},
                                                      {kOut, 0, 1},
                                                      {kIn, 1, 0}}) {
      Convolution conv = made.on({});
      std::ranges::copy(strides, conv.weights.strides.begin());
      with_every_tile(made.map, conv, [](const Tensor& /*checked by the full level*/) {});
    }
  }
}

TEST_P(Kernels, TakeTileAfterTileUpToTheCountOnTheDevice) {
  const Points points = random_points({.points = 70'000, .extent = 110});
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    const CoordinateMap coarse = output_coordinates(sites(points), {.stride = 2}, context_);
    const VerifiedMap map = kernel_map(coarse, coarse, {.size = {3, 3, 5}}, context_);
    const std::int64_t capacity = coarse.capacity();
    const Tensor features = random(dtype, {capacity, 72});
    const Tensor weights = random(dtype, {45, 72, 40});
    const Tensor residual = random(dtype, {capacity, 40});
    const Tensor bias = random(dtype, {40});
    const Tensor expected = tensor(dtype, {capacity, 40});
    Convolution conv{
        .features = features,
        .weights = weights,
        .out = expected,
        .epilogue = {.bias = bias, .residual = residual, .activation = Activation::kRelu},
        .padded = true};
    std::vector<Tensor> results;
    with_every_tile(map, conv, [&](const Tensor& out) { results.push_back(out); });

    conv.path = Path::kFallback;
    convolve(map, conv, context_);
    const std::vector<double> wanted = values_of(expected);
    ASSERT_TRUE(std::isnan(wanted.back()));
    for (const Tensor& result : results) {
      const std::vector<double> found = values_of(result);
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (std::isnan(wanted[i]) && std::isnan(found[i])) continue;
        ASSERT_NEAR(found[i], wanted[i], dtype == DType::kFloat16 ? 0.07 : 1e-4) << i;
      }
    }
  }
}

TEST_P(Kernels, KeepInfiniteFloat32WeightsInfinite) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (!backend_->traits().has_wgmma) GTEST_SKIP() << "no wgmma";
  const CoordinateMap rows = sites(on_a_line({0, 2, 4, 6}));
  const Tensor out = tensor(DType::kFloat32, {4, 1});
  convolve(kernel_map(rows, rows, {.size = 1}, context_),
           {.features = tensor(DType::kFloat32, {4, 1}, {1, -0.9999, -kInfinity, 0}),
            .weights = tensor(DType::kFloat32, {1, 1, 1}, {kInfinity}),
            .out = out,
            .path = Path::kWgmma},
           context_);
  EXPECT_THAT(values_of(out),
              ::testing::ElementsAre(kInfinity, -kInfinity, -kInfinity, ::testing::IsNan()));
}

/// Small enough for compute-sanitizer's racecheck.
TEST_P(Kernels, SumWeightGradientsWithEveryTile) {
  for (const DType dtype : kFusedDTypes) {
    for (const int width : detail::sm90::outer_widths(detail::size_of(dtype))) {
      const Layer layer{.dtype = dtype,
                        .in = 136,
                        .out = width,
                        .shape = {.size = {3, 1, 1}},
                        .cloud = {.points = 330, .extent = 8}};
      expect_gradients(layer, make_case(layer));
    }
  }
}

TEST_P(Kernels, GiveWideGradientsTheSameBitsInTwentyRuns) {
  const CoordinateMap cloud = sites(random_points({.points = 30'000, .extent = 40}));
  const VerifiedMap map = kernel_map(cloud, cloud, {}, context_);
  const std::int64_t rows = cloud.fetch_rows(context_);
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    const Tensor features = random(dtype, {rows, 256});
    const Tensor upstream = random(dtype, {rows, 256});
    const Tensor weights = random(dtype, {27, 256, 256});
    const Tensor of_features = tensor(dtype, {rows, 256});
    const Tensor of_weights = tensor(dtype, {27, 256, 256});
    const auto run = [&](std::optional<Path> path) {
      input_gradient(map,
                     {.features = upstream, .weights = weights, .out = of_features, .path = path},
                     context_);
      weight_gradient(map, {features, upstream, of_weights, path}, context_);
      return std::pair(backend_->fetch_all(of_features.memory),
                       backend_->fetch_all(of_weights.memory));
    };
    run(Path::kFallback);
    const std::array expected{values_of(of_features), values_of(of_weights)};
    const auto first = run({});
    expect_close(of_features, expected[0]);
    expect_close(of_weights, expected[1]);
    for (int again = 1; again < 20; ++again) ASSERT_TRUE(run({}) == first);
  }
}

VOXACT_ON_EACH_DEVICE(Kernels);

}  // namespace
}  // namespace voxact::test
