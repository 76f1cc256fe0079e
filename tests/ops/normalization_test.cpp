#include "support/conv_case.h"

namespace voxact::test {
namespace {

using ::testing::ElementsAre;

class Norms : public ConvRig {
 protected:
  Tensor vector(const std::vector<double>& values) {
    return tensor(DType::kFloat64, {std::ssize(values)}, values);
  }
  Tensor column(const std::vector<double>& values) {
    return tensor(DType::kFloat64, {std::ssize(values), 1}, values);
  }
};

TEST_P(Norms, MeasureEachSampleAndOneWithNoRows) {
  const IndexMap samples =
      index_map({{4}, {3, tensor(DType::kInt32, {4}, {2, 0, 2, 0})}}, context_);
  const Tensor features = column({10, 1, 18, 3});
  const Tensor mean = vector({-1, -1, -1});
  const Tensor variance = vector({-1, -1, -1});
  const Normalization norm{features, samples, {.mean = mean, .variance = variance}};
  measure_moments(norm, {mean, variance}, context_);
  EXPECT_THAT(values_of(mean), ElementsAre(2, 0, 14));
  EXPECT_THAT(values_of(variance), ElementsAre(1, 0, 16));

  const Tensor out = column({0, 0, 0, 0});
  normalize(norm, out, std::nullopt, context_);
  EXPECT_THAT(values_of(out), ElementsAre(-1, -1, 1, 1));
  const Tensor sums = tensor(DType::kFloat64, {2, 3});
  sum_norm_gradients(norm, {features}, sums, context_);
  EXPECT_THAT(values_of(sums), ElementsAre(4, 0, 28, 2, 0, 8));
}

TEST_P(Norms, MoveTheRunningMomentsToTheUnbiasedVariance) {
  const Tensor mean = vector({0});
  const Tensor variance = vector({1});
  normalize({column({1, 3}), std::nullopt, {.mean = vector({2}), .variance = vector({1})}},
            column({0, 0}), RunningMoments{{mean, variance}, 0.25}, context_);
  EXPECT_THAT(values_of(mean), ElementsAre(0.5));
  EXPECT_THAT(values_of(variance), ElementsAre(1.25));
}

TEST_P(Norms, ApplyMomentsAsTheyWereBeforeMovingThem) {
  constexpr int kRows = 50001;
  const Tensor mean = vector({2});
  const Tensor variance = vector({4});
  const Tensor out = column(std::vector<double>(kRows));
  normalize({column(std::vector<double>(kRows, 8)),
             std::nullopt,
             {.mean = mean, .variance = variance, .epsilon = 0}},
            out, RunningMoments{{variance, mean}, 1}, context_);
  EXPECT_THAT(values_of(out), ::testing::Each(3));
  EXPECT_THAT(values_of(variance), ElementsAre(2));
  EXPECT_THAT(values_of(mean), ElementsAre(::testing::DoubleNear(4.00008, 1e-6)));
}

TEST_P(Norms, RefuseWhatDoesNotFit) {
  const Tensor features = column({1, 3});
  const Tensor one = vector({1});
  const Tensor out = column({0, 0});
  const auto refused = [&](const std::optional<IndexMap>& samples, const Epilogue& terms) {
    return [=, this] { normalize({features, samples, terms}, out, std::nullopt, context_); };
  };
  const Tensor index = tensor(DType::kInt32, {2}, {1, 0});
  const Epilogue terms{.mean = one, .variance = one};
  EXPECT_THAT(refused(std::nullopt, {.mean = one}), fails_with("the variance are needed"));
  EXPECT_THAT(refused(index_map({{2}, {2, index}}, context_), terms), fails_with("[2], not [1]"));
  EXPECT_THAT(refused(index_map({{2, index}, {2}}, context_), terms),
              fails_with("each row in turn"));
  EXPECT_THAT(refused(index_map({{3}, {3}}, context_), terms), fails_with("2 rows", "built for 3"));
  EXPECT_THAT(
      [&] { norm_gradients({features, std::nullopt, terms}, {column({1})}, {{}, out}, context_); },
      fails_with("the gradient must be"));
}

TEST_P(Norms, RefuseToWriteGradientsOverWhatEveryRowReads) {
  const Tensor features = column({1, 3});
  const Tensor gradient = column({1, 1});
  const Tensor one = vector({1});
  const Tensor shared = column({1, 1});
  const Tensor apart = column({0, 0});
  const auto refused = [&](const ConstTensorView& mean, const NormGradients& out) {
    return [=, this] {
      norm_gradients({features, std::nullopt, {.mean = mean, .variance = one}}, {gradient}, out,
                     context_);
    };
  };
  EXPECT_THAT(refused(one, {shared, shared}), fails_with("shares memory with the sums"));
  EXPECT_THAT(refused(one, {shared, apart, shared}), fails_with("shares memory with the sums"));
  const TensorView first = make_view(shared.view.data, DType::kFloat64, {1}, context_.device);
  EXPECT_THAT(refused(first, {{}, apart, shared}), fails_with("shares memory with a term"));
}

VOXACT_ON_EACH_DEVICE(Norms);

}  // namespace
}  // namespace voxact::test
