#include <numeric>

#include "support/conv_case.h"

namespace voxact::test {
namespace {

using ::testing::ElementsAre;

class Pool : public ConvRig {
 protected:
  Tensor column(const std::vector<double>& values, DType dtype = DType::kFloat32) {
    return tensor(dtype, {std::ssize(values), 1}, values);
  }
  Tensor list(const std::vector<double>& values, DType dtype = DType::kInt32) {
    return tensor(dtype, {std::ssize(values)}, values);
  }
};

TEST_P(Pool, SumsSegmentsThatBeginAndEndAnywhereInTheTree) {
  const std::vector<int> lengths{1, 31, 32, 0, 33, 64, 1023, 0, 1024, 2049, 5, 70000, 63, 0};
  std::vector<double> targets;
  std::vector<double> expected;
  for (const int length : lengths) {
    const auto first = static_cast<double>(targets.size());
    targets.insert(targets.end(), length, static_cast<double>(expected.size()));
    expected.push_back(length * (first + (length - 1) / 2.0));
  }
  std::vector<double> places(targets.size());
  std::iota(places.begin(), places.end(), 0);
  const IndexMap map =
      index_map({{std::ssize(places)}, {std::ssize(lengths), list(targets)}}, context_);
  const Tensor out = tensor(DType::kFloat64, {std::ssize(lengths), 1});
  pool(map, {column(places, DType::kFloat64), out}, context_);
  EXPECT_EQ(values_of(out), expected);
}

TEST_P(Pool, GivesTheGradientOfAMaximumToOneOfARepeatedLink) {
  const IndexMap map = index_map({{2, list({0, 1, 1})}, {2, list({0, 0, 0})}}, context_);
  const Tensor out = tensor(DType::kFloat32, {2, 1});
  const Tensor winners = tensor(DType::kInt32, {2, 1});
  pool(map, {column({-5, -2}), out, Reduction::kMax, winners}, context_);
  EXPECT_THAT(values_of(out), ElementsAre(-2, 0));
  EXPECT_THAT(values_of(winners), ElementsAre(1, -1));
  pool_gradient(map, {column({7, 9}), out, Reduction::kMax, winners}, context_);
  EXPECT_THAT(values_of(out), ElementsAre(0, 7));
}

TEST_P(Pool, CountsOnlyWhatHasAMatchingKey) {
  const CoordinateMap rows = sites(on_a_line({0, 1, 2}));
  const Tensor out = tensor(DType::kFloat32, {3, 1});
  const Tensor features = column({1, 10, 100});
  const Tensor keys = column({7, 8, 7});
  const Tensor wanted = column({8, 7, 9});
  const VerifiedMap map = kernel_map(rows, rows, {}, context_);
  pool(map, {.features = features, .out = out, .matching = {{keys, wanted}}}, context_);
  EXPECT_THAT(values_of(out), ElementsAre(10, 101, 0));
  EXPECT_THAT(
      [&] {
        pool(map, {.features = features, .out = out, .matching = {{keys, column({8})}}}, context_);
      },
      fails_with("out's keys"));
}

TEST_P(Pool, FollowsNoWinner) {
  const CoordinateMap rows = sites(on_a_line({0, 1, 3}));
  const Tensor out = tensor(DType::kFloat32, {3, 1});
  pool_gradient(kernel_map(rows, rows, {}, context_),
                {column({1, 10, 100}), out, Reduction::kMax, column({1, 1e9, -1e9}, DType::kInt32)},
                context_);
  EXPECT_THAT(values_of(out), ElementsAre(0, 1, 0));
}

TEST_P(Pool, RefusesTensorsThatDoNotFit) {
  const IndexMap map = index_map({{2, list({0, 1, 1})}, {3}}, context_);
  const Tensor two = column({1, 2});
  const Tensor three = column({1, 2, 3});
  EXPECT_THAT([&] { pool(map, {three, three}, context_); }, fails_with("3 rows", "built for 2"));
  EXPECT_THAT([&] { pool(map, {two, two}, context_); }, fails_with("[3, 1], not [2, 1]"));
  EXPECT_THAT([&] { pool(map, {two, three, Reduction::kFirst}, context_); },
              fails_with("sum, mean"));
  EXPECT_THAT(
      [&] { pool(map, {two, three, Reduction::kMax, column({0, 0}, DType::kInt32)}, context_); },
      fails_with("the winners must be"));
  EXPECT_THAT([&] { pool_gradient(map, {three, two, Reduction::kMax}, context_); },
              fails_with("needs its winners"));
}

TEST_P(Pool, ASparseProductAddsRepeatedEntries) {
  const IndexMap map = index_map({{2, list({1, 0, 1, 1})}, {3, list({2, 2, 0, 2})}}, context_);
  const Tensor features = column({1, 100});
  const Tensor out = tensor(DType::kFloat32, {3, 1});
  multiply_sparse(map, {list({1, 2, 4, 8}, DType::kFloat32), features, out}, context_);
  EXPECT_THAT(values_of(out), ElementsAre(400, 0, 902));
  const Tensor of_values = tensor(DType::kFloat32, {4});
  value_gradient(map, {features, column({2, 3, 5}), of_values}, context_);
  EXPECT_THAT(values_of(of_values), ElementsAre(500, 5, 200, 500));
}

VOXACT_ON_EACH_DEVICE(Pool);

}  // namespace
}  // namespace voxact::test
