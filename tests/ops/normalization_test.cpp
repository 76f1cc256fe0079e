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

TEST_P(Norms, ReadTheSumsAndTermsAsTheyWereBeforeAGradientCoversThem) {
  constexpr int kRows = 50000;
  const Tensor features = column(std::vector<double>(kRows, 8));
  const Tensor gradient = column(std::vector<double>(kRows, -27));
  // The sums, mean, variance, scale and bias. A bias of -27 would shut the ReLU.
  std::vector<double> start = {kRows, 0, 2 * kRows, 2, 4, 6, 1};
  start.resize(kRows);
  for (const bool in_residual : {false, true}) {
    const Tensor covered = column(start);
    const Tensor other = column(std::vector<double>(kRows));
    const Tensor kept = column(start);
    const auto term = [&](int at) {
      auto* const data = static_cast<double*>((in_residual ? covered : kept).view.data);
      return make_view(data + at, {1}, context_.device);
    };
    TensorView sums = make_view(covered.view.data, DType::kFloat64, {2, 1}, context_.device);
    sums.strides[0] = 2;
    const Tensor& of_features = in_residual ? other : covered;
    const Tensor& of_residual = in_residual ? covered : other;
    const Epilogue terms{.mean = term(3),
                         .variance = term(4),
                         .scale = term(5),
                         .bias = term(6),
                         .activation = Activation::kRelu};
    norm_gradients({features, std::nullopt, terms}, {gradient}, {sums, of_features, of_residual},
                   context_);
    // (-27 - 1 - (8 - 2) / 2 * 2) * 6 / 2
    EXPECT_THAT(values_of(of_features), ::testing::Each(::testing::DoubleNear(-102, 1e-12)));
    EXPECT_THAT(values_of(of_residual), ::testing::Each(-27));
  }
}

VOXACT_ON_EACH_DEVICE(Norms);

}  // namespace
}  // namespace voxact::test
