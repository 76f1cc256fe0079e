#include <thread>

#include "ops/tiles_sm80.h"
#include "support/conv_case.h"

namespace voxact::test {
namespace {

class Gradients : public ConvRig {
 protected:
  void check(const Layer& layer) { expect_gradients(layer, make_case(layer)); }
};

TEST_P(Gradients, MatchTheTableAtEachTileAndItsEdges) {
  for (const DType dtype : kDTypes) {
    for (const auto& [in, out] :
         {std::pair{3, 5}, {32, 32}, {64, 56}, {96, 90}, {128, 128}, {136, 40}}) {
      check({.dtype = dtype, .in = in, .out = out, .cloud = {.points = 200, .extent = 6}});
    }
  }
}

/// Small enough for compute-sanitizer's racecheck.
TEST_P(Gradients, MatchTheTableWithEverySquare) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const int side : detail::sm80::square_sides(detail::size_of(dtype))) {
      for (const int in : {side, side - 2}) {
        check({.dtype = dtype,
               .in = in,
               .out = side,
               .shape = {.size = 1},
               .cloud = {.points = 330, .extent = 20}});
      }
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

TEST_P(Gradients, AreTheSameFromManyThreadsThatRaceToBuildWhatTheyNeed) {
  const ConvCase made = make_case({.shape = {.size = 2}, .cloud = {.points = 600}});
  const Tensor upstream = random(DType::kFloat32, {made.out.view.shape[0], 8});
  std::vector<std::array<Tensor, 2>> results(4);
  for (auto& own : results)
    own = {tensor(DType::kFloat32, {made.features.view.shape[0], 8}),
           tensor(DType::kFloat32, {8, 8, 8})};
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (const auto& own : results) {
      threads.emplace_back([&] {
        input_gradient(made.map, {upstream, made.weights, own[0]}, context_);
        weight_gradient(made.map, {made.features, upstream, own[1]}, context_);
      });
    }
  }
  for (const auto& own : results) {
    for (const int which : {0, 1}) EXPECT_EQ(values_of(own[which]), values_of(results[0][which]));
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
      const ConvCase made = make_case({.shape = {.size = 3, .stride = 2}, .cloud = {.points = 40}});
      const Tensor upstream = random(DType::kFloat32, {made.out.view.shape[0], 8});
      const auto backward = [&] {
        input_gradient(made.map, {upstream, made.weights, made.features}, context_);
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
