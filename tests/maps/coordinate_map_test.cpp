#include <limits>

#include "maps/cloud.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

constexpr std::int64_t kLowest = std::numeric_limits<std::int32_t>::min();
constexpr std::int64_t kHighest = std::numeric_limits<std::int32_t>::max();

class Coordinates : public Rig {
 protected:
  CoordinateMap after(const CoordinateMap& input, const KernelShape& shape) {
    return output_coordinates(input, shape, context_);
  }
};

TEST_P(Coordinates, AreNumberedByFirstAppearanceInEveryDimension) {
  for (int dimension = 1; dimension <= kMaxDimension; ++dimension) {
    const Points points = random_points({.points = 20'000, .dimension = dimension, .extent = 6});
    EXPECT_EQ(points_of(sites(points)), distinct(points)) << dimension;
  }
}

TEST_P(Coordinates, AreTheSameFromInt32AsFromWiderTypes) {
  for (int dimension = 1; dimension <= kMaxDimension; ++dimension) {
    Points points = random_points({.points = 300, .dimension = dimension, .extent = 6});
    points.emplace_back(dimension + 1, kLowest);
    points.emplace_back(dimension + 1, kHighest);
    std::vector<double> values;
    for (const Point& point : points) values.insert(values.end(), point.begin(), point.end());
    for (const DType dtype : {DType::kInt32, DType::kInt64, DType::kFloat64}) {
      const Tensor rows = tensor(dtype, {std::ssize(points), dimension + 1}, values);
      EXPECT_EQ(points_of(insert_coordinates(rows, 1, context_).map()), distinct(points));
    }
  }
  const Tensor odd = tensor(DType::kInt32, {2, 2}, {0, 2, 0, 3});
  EXPECT_THAT([&] { insert_coordinates(odd, 2, context_); }, fails_with("row 1", "stride"));
}

TEST_P(Coordinates, KeepKeysThatHashesAndPackingsConfuse) {
  const Points points{{0, 0, 0, 1},       {0, 0, -2, -1},
                      {0, 0, 0, 0},       {0, 1 << 16, 0, 0},
                      {0, 1 << 18, 0, 0}, {0, 1 << 21, 0, 0},
                      {512, 0, 0, 0},     {0, -1, -1, -1},
                      {-1, -1, -1, -1},   {kHighest, kLowest, kHighest, kLowest}};
  const CoordinateMap map = sites(points);
  EXPECT_EQ(points_of(map), points);
  // The full level has each row find itself.
  context_.verification = Verification::kFull;
  EXPECT_EQ(table_of(kernel_map(map, sites(points), {.size = 1}, context_), map),
            (Table{{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}}));
}

TEST_P(Coordinates, LoseNoRowAtAnyTableSize) {
  for (const int count : {0, 1, 2, 1023, 1024, 1025, 128'219}) {
    Points points;
    for (std::int64_t x = 0; x < count; ++x) points.push_back({0, x * 4096, 0, 0});
    EXPECT_EQ(points_of(sites(points)), points) << count;
  }
}

/// Random keys, at this table's load of a quarter, lie in runs of 1.9 slots on average.
TEST_P(Coordinates, ThatAreRegularSpreadAsRandomOnesDo) {
  constexpr int kSide = 16;
  for (int shift = 0; shift < 20; ++shift) {
    for (int line = -1; line < 4; ++line) {
      Points points;
      for (std::int64_t at = 0; at < kSide * kSide * kSide; ++at) {
        Point& point = points.emplace_back(4);
        if (line < 0) point = {0, at % kSide, at / kSide % kSide, at / kSide / kSide};
        if (line >= 0) point[line] = at;
        for (std::int64_t& value : point) value <<= shift;
      }
      const CoordinateMap map = sites(points);
      const detail::SiteTable table = detail::Cloud::sites_of(map)->view(*backend_).table;
      std::vector<detail::Word64> slots(table.last_slot + 1);
      backend_->download(slots.data(), table.slots, slots.size() * sizeof slots[0]);
      int run = 0;
      double squares = 0;
      for (const detail::Word64 slot : slots) {
        run = slot == detail::SiteTable::kEmpty ? 0 : run + 1;
        squares += std::max(0, 2 * run - 1);
      }
      EXPECT_LT(squares / static_cast<double>(points.size()), 3) << shift << " " << line;
    }
  }
}

TEST_P(Coordinates, RejectTheFirstBadRow) {
  const auto floats = [&](double x) {
    return [=, this] {
      insert_coordinates(tensor(DType::kFloat32, {3, 2}, {0, 1, 0, x, 0, x}), 1, context_);
    };
  };
  EXPECT_THAT(floats(std::numeric_limits<double>::quiet_NaN()), fails_with("row 1", "not finite"));
  EXPECT_THAT(floats(std::numeric_limits<double>::infinity()), fails_with("row 1", "not finite"));
  EXPECT_THAT(floats(3e9), fails_with("row 1", "3000000000", "int32"));
  EXPECT_THAT([&] { sites(on_a_line({5, 4294967301})); },
              fails_with("row 1", "4294967301", "int32"));
  EXPECT_THAT([&] { sites({{kHighest + 1, 0}}); }, fails_with("row 0", "int32"));
  EXPECT_THAT([&] { sites(on_a_line({0, 1}), 2); }, fails_with("row 1", "stride (2, 2, 2)"));
  EXPECT_EQ(points_of(sites(on_a_line({0, -2}), 2)), on_a_line({0, -2}));
}

TEST_P(Coordinates, RejectBadShapesAndStrides) {
  EXPECT_THAT([&] { sites({{0}}); }, fails_with("0 spatial axes"));
  EXPECT_THAT([&] { sites({Point(8)}); }, fails_with("7 spatial axes"));
  EXPECT_THAT([&] { sites({{0, 0}}, 0); }, fails_with("stride must be positive"));
  EXPECT_THAT([&] { insert_coordinates(tensor(DType::kInt32, {4}), 1, context_); },
              fails_with("[rows, 1 + dimension]", "not [4]"));
}

TEST_P(Coordinates, RoundFloatsDown) {
  const Tensor rows = tensor(DType::kFloat32, {2, 2}, {0, -0.5, 0, 0.5});
  EXPECT_EQ(points_of(insert_coordinates(rows, 1, context_).map()), (Points{{0, -1}, {0, 0}}));
}

TEST_P(Coordinates, StrideByRoundingDownExactly) {
  EXPECT_EQ(points_of(after(sites(on_a_line({-3, -2, -1, 0, 1})), {.stride = 2})),
            on_a_line({-4, -2, 0}));
  EXPECT_EQ(points_of(after(sites(on_a_line({33554434, 33554435, kLowest})), {.stride = 2})),
            on_a_line({33554434, kLowest}));
}

TEST_P(Coordinates, BuildAPyramidBeforeAnyCountIsRead) {
  const Points points = random_points({.points = 5000, .dimension = 4, .extent = 30});
  const CoordinateMap half = after(sites(points), {.stride = {2, 2, 1, 4}});
  const CoordinateMap top = after(half, {.stride = 2});
  EXPECT_EQ(top.capacity(), half.capacity());
  EXPECT_EQ(top.stride(), (std::vector{4, 4, 2, 8}));
  EXPECT_EQ(points_of(top), rounded_down(points, top.stride()));
  EXPECT_EQ(points_of(after(half, {.stride = 3})), rounded_down(points, {6, 6, 3, 12}));
}

TEST_P(Coordinates, RefuseOutputsThatLeaveInt32) {
  const CoordinateMap edge = sites(on_a_line({0, kLowest}));
  EXPECT_THAT([&] { after(edge, {.stride = 3}); }, fails_with("row 1", "int32"));
  EXPECT_THAT([&] { after(edge, {.generative = true}); }, fails_with("row 1", "int32"));
  EXPECT_THAT([&] { after(after(edge, {.size = 1, .stride = 1 << 30}), {.size = 1, .stride = 2}); },
              fails_with("stride 2147483648 is outside int32"));
}

TEST_P(Coordinates, OfATransposedLayerAreTheOnesItCameFrom) {
  const CoordinateMap fine = sites(random_points({}));
  const CoordinateMap half = after(fine, {.stride = 2});
  const CoordinateMap quarter = after(half, {.stride = 2});
  EXPECT_EQ(after(quarter, {.stride = 2, .transposed = true}).identity(), half.identity());
  EXPECT_EQ(after(quarter, {.stride = 4, .transposed = true}).identity(), fine.identity());
  EXPECT_THAT([&] { after(fine, {.stride = 2, .transposed = true}); },
              fails_with("does not divide"));
  EXPECT_THAT([&] { after(sites(on_a_line({0}), 2), {.stride = 2, .transposed = true}); },
              fails_with("never had stride (1, 1, 1)", "generative"));
}

TEST_P(Coordinates, AreGeneratedByRowAndThenByOffset) {
  const CoordinateMap coarse = sites({{0, 2}, {0, 0}}, 2);
  EXPECT_EQ(points_of(after(coarse, {.stride = 2, .transposed = true, .generative = true})),
            (Points{{0, 1}, {0, 2}, {0, 3}, {0, -1}, {0, 0}}));
  // Every output on the coarser grid whose window holds an input.
  EXPECT_EQ(points_of(after(sites({{0, -3}, {0, 4}}), {.stride = 2, .generative = true})),
            (Points{{0, -2}, {0, -4}, {0, 4}}));

  std::vector<std::int64_t> xs(1000);
  for (std::int64_t i = 0; i < 1000; ++i) xs[i] = 4 * i;
  const KernelShape grow{.stride = 2, .transposed = true, .generative = true};
  EXPECT_EQ(after(sites(on_a_line(xs), 2), grow).fetch_rows(context_), 27'000);
}

VOXACT_ON_EACH_DEVICE(Coordinates);

}  // namespace
}  // namespace voxact::test
