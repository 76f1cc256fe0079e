// Pools of large windows, which follow links and not a kernel map.
#include "support/window_rig.h"

namespace voxact::test {
namespace {

using ::testing::ElementsAre;

class LargeWindows : public WindowRig {
 protected:
  /// Each output's inputs, in the order in which they are reduced.
  Table inputs_of(const IndexMap& map) {
    const Tensor starts = tensor(DType::kInt32, {map.target_rows() + 1});
    const Tensor sources = tensor(DType::kInt32, {map.links()});
    map.copy_by_target(starts, sources, context_);
    const std::vector<double> first = values_of(starts);
    const std::vector<double> all = values_of(sources);
    Table inputs;
    for (std::int64_t row = 0; row < map.target_rows(); ++row)
      inputs.emplace_back(all.begin() + static_cast<int>(first[row]),
                          all.begin() + static_cast<int>(first[row + 1]));
    return inputs;
  }

  void expect_links(const CoordinateMap& input, const CoordinateMap& output,
                    const KernelShape& shape) {
    context_.verification = Verification::kFull;
    const WindowSides sides = sides_of(input, output);
    Table expected(sides.outputs.size());
    for (const auto& rows : window_table(sides, shape)) {
      for (std::size_t row = 0; row < rows.size(); ++row) {
        if (rows[row] >= 0) expected[row].push_back(rows[row]);
      }
    }
    for (auto& inputs : expected) std::ranges::sort(inputs);
    EXPECT_EQ(inputs_of(std::get<IndexMap>(window_map(input, output, shape, context_))), expected);
  }

  /// Small whole numbers, so that sums are exact and maxima tie.
  Tensor whole_numbers(std::int64_t rows) {
    std::vector<double> values(rows * 3);
    for (std::size_t at = 0; at < values.size(); ++at)
      values[at] = static_cast<double>(at * at % 7);
    return tensor(DType::kFloat64, {rows, 3}, values);
  }
};

TEST_P(LargeWindows, LinkEachOutputToItsInputsInRisingOrder) {
  const CoordinateMap fine = sites(random_points({.dimension = 2, .extent = 70}));
  for (const KernelShape& shape :
       {KernelShape{.size = 13}, KernelShape{.size = 12, .dilation = 3},
        KernelShape{.size = 17, .stride = 8}, KernelShape{.size = 13, .stride = 4, .dilation = 2},
        dense_like(15, 15, 0), within(dense_like(13, 1, 6), {20, 9}, 1),
        generating(within(dense_like(14, 5, 4, 2), {4}))}) {
    const CoordinateMap coarse = output_coordinates(fine, shape, context_);
    expect_links(fine, coarse, shape);
    expect_links(coarse, fine, transposing(within(shape, {})));
  }
}

TEST_P(LargeWindows, ServeEveryDimensionAndRepeatedRows) {
  for (const auto& [dimension, size] : {std::pair{1, 131}, {3, 6}, {4, 4}, {6, 3}}) {
    const Voxels voxels = insert(
        random_points({.points = 150, .dimension = dimension, .extent = dimension == 1 ? 300 : 4}));
    for (const CoordinateMap& rows : {voxels.map(), voxels.all_rows(context_)})
      expect_links(rows, rows, {.size = size});
  }
}

TEST_P(LargeWindows, NeverWrapRoundInt32) {
  const CoordinateMap ends =
      sites({{0, INT32_MAX}, {0, INT32_MIN}, {0, INT32_MAX - 66}, {0, INT32_MIN + 3}});
  expect_links(ends, ends, {.size = 201});
  expect_links(ends, ends, {.size = 200, .dilation = 3});
  expect_links(ends, ends, transposing(dense_like(200, 1, 500, 3)));
}

TEST_P(LargeWindows, GiveTheResultsAndGradientsOfAKernelMap) {
  const CoordinateMap fine = sites(random_points({.points = 800, .extent = 20}));
  const KernelShape shape{.size = 9, .stride = 4};
  const CoordinateMap coarse = output_coordinates(fine, shape, context_);
  const Tensor features = whole_numbers(fine.fetch_rows(context_));
  const Tensor upstream = whole_numbers(coarse.fetch_rows(context_));
  for (const Reduction reduction : {Reduction::kSum, Reduction::kMean, Reduction::kMax}) {
    const auto both_ways = [&](const auto& map) {
      const Tensor out = tensor(DType::kFloat64, {upstream.view.shape[0], 3});
      const Tensor winners = tensor(DType::kInt32, {upstream.view.shape[0], 3});
      const Tensor gradient = tensor(DType::kFloat64, {features.view.shape[0], 3});
      pool(map, {features, out, reduction, winners}, context_);
      pool_gradient(map, {upstream, gradient, reduction, winners}, context_);
      return std::pair{out, gradient};
    };
    const auto linked = both_ways(std::get<IndexMap>(window_map(fine, coarse, shape, context_)));
    const auto listed = both_ways(kernel_map(fine, coarse, shape, context_));
    EXPECT_EQ(values_of(linked.first), values_of(listed.first));
    expect_close(linked.second, values_of(listed.second));
  }
}

TEST_P(LargeWindows, MayHaveMoreOffsetsThanMemoryCouldList) {
  const CoordinateMap rows = sites(on_a_line({0, 400'000, 600'000}));
  const KernelShape shape{.size = 1'000'001};
  context_.verification = Verification::kFull;
  EXPECT_EQ(inputs_of(std::get<IndexMap>(window_map(rows, rows, shape, context_))),
            (Table{{0, 1}, {0, 1, 2}, {1, 2}}));
  const KernelShape tiles = generating(dense_like(1'000'000, 500'000, 0));
  EXPECT_EQ(output_coordinates(rows, within(tiles, {9}), context_).fetch_rows(context_), 2);
  EXPECT_THAT([&] { kernel_map(rows, rows, {.size = 33}, context_); },
              fails_with("size (33, 33, 33)", "more than 32768 offsets"));
}

TEST_P(LargeWindows, RefuseTooManyPairsBeforeVisitingThem) {
  Points line;
  for (std::int64_t x = 0; x < 50'000; ++x) line.push_back({0, x});
  const CoordinateMap rows = sites(line);
  // Each input is sure of the 25,000 outputs in its half of the line. It has 37,500 on average.
  EXPECT_THAT([&] { window_map(rows, rows, {.size = 49'999}, context_); },
              fails_with("at least 1250000000 pairs", "the limit is 1073741824"));
  const WindowMap few = window_map(rows, rows, {.size = 49'999, .dilation = 25'000}, context_);
  EXPECT_EQ(std::get<IndexMap>(few).links(), 100'000);
}

TEST_P(LargeWindows, TakeNoRowsAndAreCached) {
  const CoordinateMap rows = sites(random_points({}));
  const CoordinateMap none = sites({});
  const auto links = [&](const CoordinateMap& input, const CoordinateMap& output) {
    return std::get<IndexMap>(window_map(input, output, {.size = 33}, context_)).links();
  };
  EXPECT_THAT((std::array{links(rows, none), links(none, rows), links(none, none)}),
              ElementsAre(0, 0, 0));
  const std::int64_t count = links(rows, rows);
  allocator_.refuse_in = 0;
  EXPECT_EQ(links(rows, rows), count);
  allocator_.refuse_in = -1;
  EXPECT_TRUE(std::holds_alternative<VerifiedMap>(window_map(rows, rows, {.size = 5}, context_)));
}

VOXACT_ON_EACH_DEVICE(LargeWindows);

}  // namespace
}  // namespace voxact::test
