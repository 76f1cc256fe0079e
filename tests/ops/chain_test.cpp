// Seeded random chains of layers, down and up again, in any dimension and anywhere in int32.
#include <limits>
#include <random>

#include "support/conv_case.h"

namespace voxact::test {
namespace {

class Chains : public ConvRig {
 protected:
  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }

  /// With repeats, and a gap in the batch indices. Strides of up to 3, four times, stay in int32.
  Points cloud(int dimension) {
    const int extent = dimension < 3 ? 20 : dimension == 3 ? 6 : 2;
    Points points = random_points({.points = pick({30, 70, 200}),
                                   .dimension = dimension,
                                   .extent = extent,
                                   .seed = static_cast<unsigned>(random_())});
    constexpr std::int64_t kHighest = std::numeric_limits<std::int32_t>::max();
    for (int axis = 1; axis <= dimension; ++axis) {
      const auto origin =
          pick<std::int64_t>({0, 1 << 24, kHighest + 1 - extent / 2, 200 - kHighest});
      for (Point& point : points) point[axis] += origin;
    }
    for (Point& point : points) point[0] *= kHighest;
    return points;
  }

  /// `levels` gains or loses one if the layer has a stride.
  void check_layer(std::vector<Points>& levels, CoordinateMap& rows, int stride, bool transposed) {
    const bool small = rows.dimension() > 3;
    const Layer layer{.dtype = kDTypes.at(random_() % kDTypes.size()),
                      .in = pick({3, 8, 17}),
                      .out = pick({5, 16, 33}),
                      .shape = {.size = stride > 1 ? stride
                                        : small    ? 2
                                                   : pick({1, 2, 3, 4}),
                                .stride = stride,
                                .dilation = stride > 1 ? 1 : pick({1, 2}),
                                .transposed = transposed},
                      .weights_out_in = pick({false, true})};
    const ConvCase made = make_case(layer, rows, levels.back());
    if (stride > 1 && transposed) levels.pop_back();
    if (stride > 1 && !transposed)
      levels.push_back(rounded_down(levels.back(), made.output.stride()));
    ASSERT_EQ(points_of(made.output), levels.back());
    for (const Path path : paths(layer.dtype)) {
      convolve(made.map, made.on(path), context_);
      expect_close(made.out, made.expected);
    }
    expect_gradients(layer, made);
    rows = made.output;
  }

  std::mt19937 random_;
};

TEST_P(Chains, MatchTheOracleForwardAndBackward) {
  context_.verification = Verification::kFull;
  for (int seed = 0; seed < 18; ++seed) {
    SCOPED_TRACE(seed);
    random_.seed(seed);
    const Points points = cloud(1 + seed % kMaxDimension);
    CoordinateMap rows = sites(points);
    std::vector<Points> levels{distinct(points)};
    std::vector<int> strides(pick({1, 2, 4}));
    for (int& stride : strides) {
      stride = rows.dimension() > 3 ? pick({1, 2}) : pick({1, 2, 3});
      check_layer(levels, rows, stride, false);
    }
    for (; !strides.empty(); strides.pop_back()) check_layer(levels, rows, strides.back(), true);
  }
}

VOXACT_ON_EACH_DEVICE(Chains);

}  // namespace
}  // namespace voxact::test
