#include "ops/convolution.h"

#include <cmath>
#include <limits>

#include "support/conv_case.h"

namespace voxact::test {
namespace {

using detail::text;
using ::testing::ElementsAre;
using ::testing::IsNan;

class Conv : public ConvRig {
 protected:
  void expect_right_on_every_path(const Layer& layer) {
    ConvCase made = make_case(layer);
    for (const Path path : paths(layer.dtype)) {
      SCOPED_TRACE(text(path_name(path), ' ', layer.dtype, ' ', layer.in, " to ", layer.out,
                        " on the ", made.map.name(), layer.weights_out_in ? ", [out][in]" : ""));
      clear(made);
      EXPECT_EQ(convolve(made.map, made.on(path), context_).path, path);
      expect_close(made.out, made.expected);
    }
  }

  void clear(ConvCase& made) {
    made.out = tensor(made.out.view.dtype, {made.out.view.shape[0], made.out.view.shape[1]});
  }

  /// One channel and weights of 1, from `inputs` onto themselves.
  std::vector<double> sums(const Points& inputs, const std::vector<double>& features, DType dtype,
                           Path path, const Epilogue& epilogue = {}) {
    const CoordinateMap map = sites(inputs);
    const Tensor out = tensor(dtype, {std::ssize(inputs), 1});
    convolve(kernel_map(map, map, {}, context_),
             {.features = tensor(dtype, {std::ssize(inputs), 1}, features),
              .weights = tensor(dtype, {27, 1, 1}, std::vector(27, 1.0)),
              .out = out,
              .epilogue = epilogue,
              .path = path},
             context_);
    return values_of(out);
  }
};

TEST_P(Conv, MatchesTheReferenceAtAnyChannelCounts) {
  for (const DType dtype : kDTypes) {
    for (const auto& [in, out] :
         {std::pair{1, 1}, {4, 32}, {96, 19}, {33, 18}, {72, 200}, {136, 264}}) {
      for (const bool out_in : {false, true}) {
        expect_right_on_every_path(
            {.dtype = dtype, .in = in, .out = out, .weights_out_in = out_in});
      }
    }
  }
}

TEST_P(Conv, MatchesTheReferenceForEveryKindOfKernel) {
  for (const DType dtype : kDTypes) {
    for (const KernelShape& shape : std::vector<KernelShape>{
             {.size = 1},
             {.size = 7},
             {.size = {4, 4, 2}},
             {.size = 2, .stride = 2},
             {.size = 3, .stride = 2},
             {.dilation = 2},
             {.size = 5, .region = Region::kCross},
             {.size = 3, .stride = 2, .transposed = true, .generative = true}}) {
      expect_right_on_every_path({.dtype = dtype, .in = 16, .out = 24, .shape = shape});
    }
    expect_right_on_every_path({.dtype = dtype, .cloud = {.dimension = 4, .extent = 5}});
    expect_right_on_every_path({.dtype = dtype, .cloud = {.points = 1}});
    expect_right_on_every_path({.dtype = dtype, .cloud = {.points = 9000, .extent = 60}});
  }
}

TEST_P(Conv, FusesTheEpilogueAndWritesAColumnSlice) {
  for (const DType dtype : kDTypes) {
    for (const int channels : {19, 96, 264}) {
      const ConvCase made = make_case({.dtype = dtype, .out = channels});
      const std::int64_t rows = made.out.view.shape[0];
      const Tensor mean = random(DType::kFloat32, {channels});
      const Tensor variance = random(DType::kFloat64, {channels});
      const Tensor scale = random(dtype, {channels});
      const Tensor bias = random(DType::kBFloat16, {channels});
      const Tensor residual = random(dtype, {rows, channels});
      const std::array terms{values_of(mean), values_of(variance), values_of(scale),
                             values_of(bias), values_of(residual)};
      for (const Path path : paths(dtype)) {
        SCOPED_TRACE(text(path_name(path), ' ', dtype, ' ', channels));
        const int width = channels + 16;
        std::vector<double> expected(rows * width, 0.5);
        const Tensor wide = tensor(dtype, {rows, width}, expected);
        for (std::int64_t i = 0; i < rows * channels; ++i) {
          const std::int64_t c = i % channels;
          const double value =
              (made.expected[i] - terms[0][c]) / std::sqrt(terms[1][c] + 2) * terms[2][c] +
              terms[3][c] + terms[4][i];
          expected[i / channels * width + 8 + c] = value < 0 ? value / 4 : value;
        }
        Convolution conv = made.on(path);
        conv.out.data = detail::as_matrix(wide.view).address(0, 8);
        conv.out.strides[0] = width;
        conv.epilogue = {mean, variance, 2, scale, bias, residual, Activation::kLeakyRelu, 0.25};
        convolve(made.map, conv, context_);
        expect_close(wide, expected);
      }
    }
  }
}

TEST_P(Conv, KeepsInfinityAndNanInTheirOwnRows) {
  using Limits = std::numeric_limits<double>;
  for (const DType dtype : kDTypes) {
    for (const Path path : paths(dtype)) {
      EXPECT_THAT(
          sums(on_a_line({0, 1, 3, 5, 7}), {Limits::infinity(), 1, Limits::quiet_NaN(), -2, 2},
               dtype, path, {.activation = Activation::kRelu}),
          ElementsAre(Limits::infinity(), Limits::infinity(), IsNan(), 0, 2));
    }
  }
}

TEST_P(Conv, GivesRowsWithNoNeighbourTheirBias) {
  const CoordinateMap target = sites(on_a_line({0, 9}));
  for (const Path path : paths(DType::kFloat16)) {
    const Tensor out = tensor(DType::kFloat16, {2, 1});
    convolve(kernel_map(sites({}), target, {}, context_),
             {.features = tensor(DType::kFloat16, {0, 3}),
              .weights = random(DType::kFloat16, {27, 3, 1}),
              .out = out,
              .epilogue = {.bias = tensor(DType::kFloat32, {1}, {5})},
              .path = path},
             context_);
    EXPECT_THAT(values_of(out), ElementsAre(5, 5));
    EXPECT_TRUE(sums({}, {}, DType::kFloat16, path).empty());
  }
}

TEST_P(Conv, ReadsRowCountsFromTheDevice) {
  const Points points = distinct(random_points({.points = 3000, .extent = 16}));
  const Table table = neighbours(rounded_down(points, {2, 2, 2}), rounded_down(points, {2, 2, 2}),
                                 kernel_offsets({}, 3), {2, 2, 2});
  for (const Path path : paths(DType::kFloat16)) {
    const CoordinateMap coarse = output_coordinates(sites(points), {.stride = 2}, context_);
    const std::int64_t capacity = coarse.capacity();
    const Tensor out = tensor(DType::kFloat16, {capacity, 1});
    convolve(kernel_map(coarse, coarse, {}, context_),
             {.features = tensor(DType::kFloat16, {capacity, 1}, std::vector(capacity, 1.0)),
              .weights = tensor(DType::kFloat16, {27, 1, 1}, std::vector(27, 1.0)),
              .out = out,
              .path = path,
              .padded = true},
             context_);
    coarse.wait(context_);
    std::vector<double> expected(capacity, std::numeric_limits<double>::quiet_NaN());
    ASSERT_LT(table[0].size() * 2, expected.size());
    std::fill_n(expected.begin(), table[0].size(), 0);
    for (const auto& rows : table) {
      for (std::size_t row = 0; row < rows.size(); ++row) expected[row] += rows[row] >= 0 ? 1 : 0;
    }
    EXPECT_THAT(values_of(out), ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), expected));
  }
}

/// Runs workers in turn, and claims any number of them.
class SerialPool final : public ThreadPool {
 public:
  explicit SerialPool(int size) : size_(size) {}
  [[nodiscard]] int size() const override { return size_; }
  void run(int workers, const std::function<void(int)>& work) override {
    for (int worker = workers - 1; worker >= 0; --worker) work(worker);
  }

 private:
  int size_;
};

TEST_P(Conv, GivesTheSameBitsWithAnyThreadsOrTile) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const bool out_in : {false, true}) {
      ConvCase made = make_case({.dtype = dtype,
                                 .in = 104,
                                 .out = 136,
                                 .shape = {.size = {3, 3, 5}},
                                 .cloud = {.points = 700, .extent = 24},
                                 .weights_out_in = out_in});
      for (const Path path : paths(dtype)) {
        convolve(made.map, made.on(path), context_);
        const std::vector<double> first = values_of(made.out);
        const auto expect_same = [&](const std::optional<detail::Tile>& tile, int threads) {
          Context context = context_;
          context.threads = std::make_shared<SerialPool>(threads);
          clear(made);
          detail::convolve_with_tile(made.map, made.on(path), tile, context);
          EXPECT_TRUE(values_of(made.out) == first)
              << path_name(path) << ' ' << dtype << ' ' << out_in << ' '
              << ::testing::PrintToString(tile);
        };
        expect_same({}, 1);
        expect_same({}, 8);
        if (path == Path::kCpu || path == Path::kFallback) continue;
        for (const detail::Tile& tile : detail::tiles_of(path, dtype)) expect_same(tile, 1);
      }
    }
  }
}

/// Small enough for compute-sanitizer's racecheck, and long enough to refill every stage.
TEST_P(Conv, MatchesTheReferenceWithEveryTile) {
  if (!backend_->traits().has_mma_sync) GTEST_SKIP() << "only the fused GPU paths have tiles";
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const bool out_in : {false, true}) {
      ConvCase made = make_case({.dtype = dtype,
                                 .in = 24,
                                 .out = out_in ? 24 : 20,
                                 .shape = {.size = {3, 3, 1}},
                                 .cloud = {.points = 100, .extent = 5},
                                 .weights_out_in = out_in});
      const Tensor residual = random(dtype, {made.out.view.shape[0], made.out.view.shape[1]});
      std::ranges::transform(made.expected, values_of(residual), made.expected.begin(),
                             std::plus());
      for (const Path path : paths(dtype)) {
        if (path != Path::kWgmma && path != Path::kMmaSync) continue;
        for (const detail::Tile& tile : detail::tiles_of(path, dtype)) {
          clear(made);
          Convolution conv = made.on(path);
          conv.epilogue.residual = residual;
          detail::convolve_with_tile(made.map, conv, tile, context_);
          expect_close(made.out, made.expected);
        }
      }
    }
  }
}

TEST_P(Conv, RoundsToTf32OnlyWhereItMay) {
  if (!backend_->traits().has_mma_sync) GTEST_SKIP() << "only the fused GPU paths have TF32";
  const auto expect_rounded = [&](const Tensor& out, const std::function<void(bool)>& work) {
    work(false);
    const std::vector<double> exact = values_of(out);
    work(true);
    EXPECT_NE(values_of(out), exact);
    EXPECT_THAT(values_of(out),
                ::testing::Pointwise(::testing::DoubleNear(2e-3 * std::ranges::max(exact)), exact));
  };
  for (const auto& [width, out_in] : {std::pair{32, false}, {64, true}, {30, true}, {62, false}}) {
    const ConvCase made = make_case({.in = width,
                                     .out = width,
                                     .shape = {.size = {3, 3, 1}},
                                     .cloud = {.points = 100, .extent = 5},
                                     .weights_out_in = out_in});
    for (const Path path : paths(DType::kFloat32)) {
      if (path == Path::kFallback) continue;
      Convolution conv = made.on(path);
      for (const detail::Tile& tile : detail::tiles_of(path, DType::kFloat32)) {
        expect_rounded(made.out, [&](bool allowed) {
          conv.allow_tf32 = allowed;
          detail::convolve_with_tile(made.map, conv, tile, context_);
        });
      }
      const Tensor sums = tensor(DType::kFloat32, {9, width, width});
      expect_rounded(sums, [&](bool allowed) {
        weight_gradient(made.map, {made.features, made.out, sums, path, allowed}, context_);
      });
    }
  }
}

VOXACT_ON_EACH_DEVICE(Conv);

}  // namespace
}  // namespace voxact::test
