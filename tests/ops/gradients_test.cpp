#include "support/conv_case.h"

namespace voxact::test {
namespace {

class Gradients : public ConvRig {
 protected:
  /// Both gradients on every path, against sums over the map's table.
  void check(const Layer& layer) {
    const ConvCase made = make_case(layer);
    const Table table = table_of(made.map, made.output);
    const Tensor upstream = random(layer.dtype, {made.out.view.shape[0], layer.out});
    const std::vector<double> features = values_of(made.features);
    const std::vector<double> weights = values_of(made.weights);
    const std::vector<double> gradient = values_of(upstream);
    std::vector<double> of_features(features.size());
    std::vector<double> of_weights(weights.size());
    for (std::size_t offset = 0; offset < table.size(); ++offset) {
      for (std::size_t row = 0; row < table[offset].size(); ++row) {
        const std::int64_t from = table[offset][row];
        for (int at = 0; from >= 0 && at < layer.in * layer.out; ++at) {
          const std::size_t weight = offset * layer.in * layer.out + at;
          const std::size_t feature = from * layer.in + at / layer.out;
          const double above = gradient[row * layer.out + at % layer.out];
          of_features[feature] += above * weights[weight];
          of_weights[weight] += above * features[feature];
        }
      }
    }

    for (const Path path : paths(layer.dtype)) {
      SCOPED_TRACE(
          detail::text(path_name(path), " ", layer.dtype, " ", layer.in, " to ", layer.out));
      const Tensor inputs = tensor(layer.dtype, {made.features.view.shape[0], layer.in});
      input_gradient(made.map,
                     {.features = upstream, .weights = made.weights, .out = inputs, .path = path},
                     context_);
      expect_close(inputs, of_features);
      // Unrounded, so that the sums themselves are held to the accumulator's precision.
      const Tensor sums =
          tensor(detail::accumulator_of(layer.dtype), {std::ssize(table), layer.in, layer.out});
      weight_gradient(made.map, {made.features, upstream, sums, path}, context_);
      expect_close(sums, of_weights);
    }
  }
};

TEST_P(Gradients, MatchTheTableAtEachTileAndItsEdges) {
  for (const DType dtype : kDTypes) {
    for (const auto& [in, out] :
         {std::pair{3, 5}, {32, 32}, {64, 56}, {96, 90}, {128, 128}, {136, 40}}) {
      check({.dtype = dtype, .in = in, .out = out, .cloud = {.points = 200, .extent = 6}});
    }
  }
}

TEST_P(Gradients, MatchTheTableForEachKindOfReverse) {
  for (const KernelShape& shape :
       std::vector<KernelShape>{{.size = 1},
                                {.size = 2},
                                {.size = 2, .stride = 2},
                                {.size = 3, .stride = 2},
                                {.size = 5, .dilation = 2},
                                {.region = Region::kCross},
                                {.size = 2, .stride = 2, .transposed = true, .generative = true}}) {
    check({.dtype = DType::kFloat16, .shape = shape, .cloud = {.points = 3000, .extent = 14}});
  }
}

TEST_P(Gradients, WorkOnceTheCloudIsGone) {
  const KernelShape shape{.size = {2, 1, 1}};
  const VerifiedMap map = [&] {
    const CoordinateMap rows = sites(on_a_line({0, 1, 3}));
    return kernel_map(rows, rows, shape, context_);
  }();
  const Tensor out = tensor(DType::kFloat32, {3, 1});
  input_gradient(map,
                 {.features = tensor(DType::kFloat32, {3, 1}, {1, 10, 100}),
                  .weights = tensor(DType::kFloat32, {2, 1, 1}, {1, 2}),
                  .out = out},
                 context_);
  EXPECT_THAT(values_of(out), ::testing::ElementsAre(1, 12, 100));
}

TEST_P(Gradients, OfNoPairsAreZero) {
  const CoordinateMap none = sites({});
  const Tensor out = tensor(DType::kFloat32, {27, 2, 2});
  const Tensor rows = tensor(DType::kFloat16, {0, 2});
  weight_gradient(kernel_map(none, none, {}, context_), {rows, rows, out}, context_);
  EXPECT_THAT(values_of(out), ::testing::Each(0));
}

TEST_P(Gradients, RefuseTensorsThatDoNotFitTheMap) {
  const ConvCase made = make_case({.in = 3, .out = 5, .shape = {.size = 2, .stride = 2}});
  const auto refused = [&](const ConstTensorView& features, const ConstTensorView& gradient,
                           const TensorView& out) {
    return [=, this] { weight_gradient(made.map, {features, gradient, out}, context_); };
  };
  const Tensor out = tensor(DType::kFloat32, {8, 3, 5});
  TensorView overlapping = out;
  overlapping.strides[0] = 14;
  EXPECT_THAT(refused(made.out, made.out, out), fails_with("the features have", "was built for"));
  EXPECT_THAT(refused(made.features, made.features, out), fails_with("the gradients have"));
  EXPECT_THAT(refused(made.features, made.out, tensor(DType::kFloat32, {8, 5, 3})),
              fails_with("[8, 3, 5], not [8, 5, 3]"));
  EXPECT_THAT(refused(made.features, made.out, overlapping), fails_with("share memory"));
  EXPECT_THAT([&] { input_gradient(made.map, made.on(std::nullopt), context_); },
              fails_with("input_gradient", "3 channels", "take 5"));
}

TEST_P(Gradients, LeakNothingWhenEachAllocationFailsInTurn) {
  int refusals = 0;
  for (bool refused = true; refused; ++refusals) {
    {
      const ConvCase made = make_case({.shape = {.size = 2}, .cloud = {.points = 40}});
      const Tensor upstream = random(DType::kFloat32, {made.out.view.shape[0], 8});
      const auto backward = [&] {
        input_gradient(made.map, {upstream, made.weights, made.out}, context_);
        weight_gradient(made.map, {made.features, upstream, made.weights}, context_);
      };
      allocator_.refuse_in = refusals;
      try {
        backward();
        refused = false;
      } catch (const OutOfMemory&) {
        backward();
      }
      allocator_.refuse_in = -1;
    }
    ASSERT_EQ(allocator_.live, 0);
  }
  EXPECT_GT(refusals, 10);
}

VOXACT_ON_EACH_DEVICE(Gradients);

}  // namespace
}  // namespace voxact::test
