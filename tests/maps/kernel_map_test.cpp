#include <limits>
#include <thread>

#include "maps/checked_map.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using detail::CheckedMap;

class KernelMaps : public Rig {
 protected:
  /// Also shows that the full level accepts the map.
  void expect_right(const CoordinateMap& input, const CoordinateMap& output,
                    const KernelShape& shape, const std::vector<int>& scale) {
    const VerifiedMap map = kernel_map(input, output, shape, context_);
    SCOPED_TRACE(map.name());
    EXPECT_EQ(table_of(map, output), neighbours(points_of(input), points_of(output),
                                                kernel_offsets(shape, input.dimension()), scale));
    Context full = context_;
    full.verification = Verification::kFull;
    EXPECT_NO_THROW(kernel_map(input, output, shape, full));
  }

  void expect_right(const CoordinateMap& input, const KernelShape& shape,
                    const std::vector<int>& scale) {
    expect_right(input, output_coordinates(input, shape, context_), shape, scale);
  }
};

TEST_P(KernelMaps, MatchTheOracleInEveryDimension) {
  for (int dimension = 1; dimension <= kMaxDimension; ++dimension) {
    const CoordinateMap map = sites(random_points({.dimension = dimension, .extent = 4}));
    expect_right(map, {}, std::vector(dimension, 1));
    expect_right(map, {.size = 2, .stride = 2}, std::vector(dimension, 1));
  }
}

TEST_P(KernelMaps, MatchTheOracleForEveryKindOfKernel) {
  const CoordinateMap map = sites(random_points({.points = 1000, .extent = 13}));
  for (const KernelShape& shape :
       std::vector<KernelShape>{{.size = 1},
                                {.size = 2},
                                {.size = 7},
                                {.size = {4, 4, 2}},
                                {.size = 1, .stride = 2},
                                {.size = 3, .stride = 2},
                                {.size = 3, .stride = 3},
                                {.size = {4, 1, 2}, .stride = {4, 1, 2}},
                                {.size = 5, .region = Region::kCross},
                                {.region = Region::kCustom, .offsets = {{0, 0, 5}, {1, -1, 0}}},
                                {.region = Region::kCustom, .offsets = {{0, 1, 2}, {0, -1, -2}}},
                                {.size = 3, .stride = 2, .generative = true}}) {
    expect_right(map, shape, {1, 1, 1});
  }
  expect_right(map, {.size = {3, 5, 1}, .dilation = {2, 1, 3}}, {2, 1, 3});
  expect_right(map, {.size = 2, .stride = 2, .dilation = 2}, {2, 2, 2});
}

TEST_P(KernelMaps, ScaleOffsetsByTheFinerGrid) {
  const CoordinateMap fine = sites(random_points({.points = 1000, .extent = 20}));
  const CoordinateMap half = output_coordinates(fine, {.stride = 2}, context_);
  const CoordinateMap quarter = output_coordinates(half, {.stride = 2}, context_);
  expect_right(quarter, {}, {4, 4, 4});
  expect_right(half, {.size = 2, .stride = 2}, {2, 2, 2});
  expect_right(quarter, {.size = 2, .stride = 2, .transposed = true}, {-2, -2, -2});
  expect_right(quarter, {.size = 3, .stride = 2, .transposed = true}, {-2, -2, -2});
  expect_right(quarter, {.size = 4, .stride = 4, .transposed = true}, {-1, -1, -1});
  expect_right(half, {.size = 3, .transposed = true}, {-2, -2, -2});
  expect_right(half, {.size = 2, .stride = 2, .transposed = true, .generative = true},
               {-1, -1, -1});
}

TEST_P(KernelMaps, LandOnGivenCoordinates) {
  const CoordinateMap input = sites(random_points({}));
  const CoordinateMap target = sites(random_points({.points = 77, .seed = 2}));
  expect_right(input, target, {}, {1, 1, 1});
  expect_right(input, target, {.size = 2, .stride = 2}, {1, 1, 1});
  expect_right(input, sites({}), {}, {1, 1, 1});
  expect_right(input, sites({}), {.size = 5}, {1, 1, 1});
  expect_right(sites({}), target, {}, {1, 1, 1});
  EXPECT_THAT([&] { kernel_map(input, sites({{0, 0}}), {}, context_); },
              fails_with("3 spatial axes", "have 1"));
}

TEST_P(KernelMaps, NeverWrapRoundInt32) {
  using Limits = std::numeric_limits<std::int32_t>;
  expect_right(sites(on_a_line({Limits::max(), Limits::min(), Limits::max() - 1})), {}, {1, 1, 1});
}

TEST_P(KernelMaps, AreCachedByWhatTheyJoin) {
  const Points points = random_points({});
  const CoordinateMap map = sites(points);
  const auto address = [&](const CoordinateMap& on, const KernelShape& shape) {
    return &CheckedMap::of(kernel_map(on, on, shape, context_));
  };
  EXPECT_EQ(address(map, {}), address(map, {.size = {3, 3, 3}}));
  EXPECT_NE(address(map, {}), address(map, {.dilation = 2}));
  EXPECT_NE(address(map, {}), address(map, {.transposed = true}));
  EXPECT_NE(address(map, {.size = {3, 1, 1}}), address(map, {.size = {1, 3, 1}}));
  EXPECT_NE(address(map, {}), address(sites(points), {}));
}

TEST_P(KernelMaps, AreBuiltOnceForManyThreads) {
  const CoordinateMap map = sites(random_points({.points = 2000}));
  std::array<const CheckedMap*, 4> seen = {};
  {
    std::vector<std::jthread> threads;
    threads.reserve(seen.size());
    for (const CheckedMap*& own : seen) {
      threads.emplace_back([&] { own = &CheckedMap::of(kernel_map(map, map, {}, context_)); });
    }
  }
  EXPECT_THAT(seen, ::testing::Each(seen[0]));
}

TEST_P(KernelMaps, OntoPassingTargetsDoNotPileUp) {
  const CoordinateMap input = sites(random_points({}));
  const auto round = [&] { kernel_map(input, sites(random_points({.seed = 2})), {}, context_); };
  round();
  const int after_one = allocator_.live;
  for (int i = 0; i < 5; ++i) round();
  EXPECT_EQ(allocator_.live, after_one);
}

TEST_P(KernelMaps, ReleaseEverythingWhicheverAllocationFails) {
  const Points points = random_points({});
  int refusals = 0;
  for (bool done = false; !done; ++refusals) {
    allocator_.refuse_in = refusals;
    try {
      const CoordinateMap fine = sites(points);
      kernel_map(fine, output_coordinates(fine, {.stride = 2}, context_), {.stride = 2}, context_);
      done = true;
    } catch (const OutOfMemory&) {
      EXPECT_EQ(allocator_.refuse_in, -1);
    }
    ASSERT_EQ(allocator_.live, 0);
  }
  EXPECT_GT(refusals, 10);
}

TEST_P(KernelMaps, KnowTheirDensityOnceTheVerdictIsRead) {
  // All of the first line's groups are counted, and some of the second's.
  for (const int length : {1000, 50'000}) {
    Points line;
    for (int x = 0; x < length; ++x) line.push_back({0, x, 0, 0});
    const CoordinateMap cloud = sites(line);
    for (const int size : {3, 5}) {
      const VerifiedMap verified = kernel_map(cloud, cloud, {.size = size}, context_);
      const CheckedMap& map = CheckedMap::of(verified);
      EXPECT_FALSE(map.density());
      map.require_passed(*backend_);
      const detail::Density density = map.density().value_or(detail::Density{});
      EXPECT_EQ(density.mean, size);
      EXPECT_EQ(density.most, size);
    }
  }
}

/// The point of the row order: a group of rows needs far fewer offsets than the kernel has.
TEST_P(KernelMaps, GroupRowsWithLikeNeighboursAndPutHeavyTilesFirst) {
  const CoordinateMap cloud = sites(random_points({.points = 30'000, .extent = 90, .samples = 1}));
  const VerifiedMap map = kernel_map(cloud, cloud, {}, context_);
  const detail::MapLayout layout = CheckedMap::of(map).layout(*backend_);
  std::vector<std::uint32_t> masks(layout.positions / detail::kGroupRows);
  backend_->download(masks.data(), layout.masks, masks.size() * sizeof masks[0]);
  int used = 0;
  int lightest = 2 * 27;
  for (std::size_t group = 0; group < masks.size(); group += 2) {
    const int weight = detail::count_bits(masks[group]) + detail::count_bits(masks[group + 1]);
    EXPECT_LE(weight, lightest);
    lightest = weight;
    used += weight;
  }
  // In the order they came, these rows would use 25 offsets a group.
  EXPECT_LT(used, 9 * std::ssize(masks));
}

VOXACT_ON_EACH_DEVICE(KernelMaps);

}  // namespace
}  // namespace voxact::test
