// Kernel maps with padding and bounds.
#include "maps/checked_map.h"
#include "maps/cloud.h"
#include "support/window_rig.h"

namespace voxact::test {
namespace {

using detail::CheckedMap;
using ::testing::ElementsAre;

class Bounded : public WindowRig {
 protected:
  const CheckedMap* address(const CoordinateMap& input, const CoordinateMap& output,
                            const KernelShape& shape) {
    return &CheckedMap::of(kernel_map(input, output, shape, context_));
  }

  Points points_ = distinct(random_points({.points = 500, .dimension = 2, .extent = 22}));
};

TEST(KernelOffsets, OfAWindowStartAtItsCornerAndVaryTheLastAxisFastest) {
  EXPECT_EQ(kernel_offsets({.size = {2, 3}, .region = Region::kWindow, .padding = 1}, 2),
            (Offsets{{0, 0}, {0, 1}, {0, 2}, {1, 0}, {1, 1}, {1, 2}}));
}

TEST(KernelOffsets, NameWhatIsWrongWithPaddingAndBounds) {
  const auto of = [](const KernelShape& shape) { return [=] { check_kernel_shape(shape, 2); }; };
  EXPECT_THAT(of({.padding = -1}), fails_with("padding", "(-1)"));
  EXPECT_THAT(of({.padding = {1, 1, 1}}), fails_with("padding", "2 spatial axes"));
  EXPECT_THAT(of({.bounds = {4, 0}}), fails_with("bounds must be positive"));
  EXPECT_THAT(of({.bounds = {4, 4, 4}}), fails_with("bounds has 3 values"));
  EXPECT_THAT(of({.samples = -1}), fails_with("samples", "-1"));
}

TEST_P(Bounded, StridedLayersAndTheirInversesFollowTheDenseFormula) {
  const CoordinateMap fine = sites(points_);
  for (const KernelShape& window :
       {dense_like(3, 2, 1), dense_like(3, 2, 0), dense_like(2, 2, 0), dense_like(3, 3, 0),
        dense_like(4, 2, 1), dense_like(3, 1, 1), dense_like(1, 1, 0), dense_like(1, 2, 0),
        dense_like(2, 3, 1), dense_like(3, 2, 2, 2), dense_like(5, 6, 3, 4),
        dense_like(4, 5, 2, 3)}) {
    const KernelShape shape = generating(within(window, {2, 4}, 1));
    const int stride = shape.stride.values[0];
    const CoordinateMap coarse = output_coordinates(fine, shape, context_);
    ASSERT_EQ(points_of(coarse), generated(points_, shape, 1, stride));
    expect_right(fine, coarse, shape);
    expect_right(coarse, fine, transposing(window));
  }
}

TEST_P(Bounded, TransposedLayersGenerateOnlyWhatIsInside) {
  const Points inputs = rounded_down(points_, {4, 4});
  const CoordinateMap coarse = sites(inputs, 4);
  for (const KernelShape& window :
       {dense_like(3, 2, 1), dense_like(2, 2, 0), dense_like(4, 2, 1, 2)}) {
    const KernelShape shape = generating(transposing(within(window, {5})));
    const CoordinateMap fine = output_coordinates(coarse, shape, context_);
    ASSERT_EQ(points_of(fine), generated(inputs, shape, 2, 2));
    expect_right(coarse, fine, shape);
  }
}

TEST_P(Bounded, ListedOffsetsGenerateWhatAWindowDoes) {
  const CoordinateMap fine = sites(points_);
  const KernelShape window = generating(within(dense_like(3, 2, 1), {3, 4}, 1));
  KernelShape listed = window;
  listed.offsets = kernel_offsets(window, 2);
  listed.region = Region::kCustom;
  EXPECT_EQ(points_of(output_coordinates(fine, listed, context_)),
            generated(points_, window, 1, 2));
}

TEST_P(Bounded, ManyCandidatesGiveTheSameRowsInLessMemory) {
  Points line;
  for (int x = 0; x < 70'000; ++x) line.push_back({0, x});
  const KernelShape shape = generating(within(dense_like(16, 1, 3), {69'990}));
  const CoordinateMap wide = output_coordinates(sites(line), shape, context_);
  EXPECT_EQ(wide.capacity(), 69'990);
  line.resize(69'990);
  std::reverse(line.begin(), line.begin() + 4);
  EXPECT_EQ(points_of(wide), line);
}

TEST_P(Bounded, RowsOutsideKeepTheirCentreAndAreReadByNoOther) {
  const CoordinateMap rows = sites(points_);
  expect_right(rows, rows, within(dense_like(3, 1, 1), {6, 9}, 1));
  expect_right(rows, rows, within(dense_like(7, 1, 6, 2), {8}));
  expect_right(rows, rows, within(dense_like(2, 1, 1), {}, 1));
}

TEST_P(Bounded, GivenOutputsOutsideReadNothing) {
  const Points targets = random_points({.dimension = 2, .extent = 16, .seed = 2});
  expect_right(sites(points_), sites(targets), within(dense_like(3, 1, 1), {5}));
}

TEST_P(Bounded, SitesPastInt32AreDroppedIfOutsideAndElseRefused) {
  const CoordinateMap ends = sites({{0, INT32_MIN}, {0, INT32_MAX}});
  const KernelShape shape = generating(dense_like(3, 1, 1));
  EXPECT_EQ(points_of(output_coordinates(ends, within(shape, {INT32_MAX}), context_)),
            (Points{{0, INT32_MAX - 1}}));
  EXPECT_THAT([&] { output_coordinates(ends, shape, context_); },
              fails_with("row 0", "outside int32"));
}

TEST_P(Bounded, MapsAreCachedByTheBoundsThatMatter) {
  const CoordinateMap fine = sites(points_);
  const KernelShape down = generating(dense_like(3, 2, 1));
  const auto after = [&](const KernelShape& shape) {
    return output_coordinates(fine, shape, context_);
  };
  const CoordinateMap coarse = after(within(down, {4}));
  EXPECT_EQ(after(within(down, {4, 4})).identity(), coarse.identity());
  for (const KernelShape& other : {down, within(down, {4, 3}), within(down, {4}, 1),
                                   within(generating(dense_like(3, 2, 0)), {4})})
    EXPECT_NE(after(other).identity(), coarse.identity());

  const KernelShape same = dense_like(3, 1, 1);
  EXPECT_EQ(address(coarse, coarse, within(same, {4})), address(coarse, coarse, same));
  EXPECT_NE(address(coarse, coarse, within(same, {3})), address(coarse, coarse, same));
  EXPECT_NE(address(fine, fine, within(same, {4})), address(fine, fine, same));
  EXPECT_EQ(address(fine, fine, within(same, {4, 5}, 2))->name(),
            "size-3 window, padding-1 map from grid 1 in 2 samples within (4, 5) cells");
}

TEST_P(Bounded, ImportedTablesAreHeldToTheBounds) {
  const CoordinateMap rows = sites({{0, -1}, {0, 0}, {0, 1}});
  const KernelShape shape = within(dense_like(3, 1, 1), {2});
  const auto report = [&](const Table& table) {
    return verify_table(tensor(table), rows, rows, shape, context_);
  };
  EXPECT_TRUE(report({{-1, -1, 1}, {0, 1, 2}, {-1, 2, -1}}).map);
  const Report outside = report({{-1, 0, 1}, {0, 1, 2}, {1, 2, -1}});
  ASSERT_EQ(outside.faults.size(), 1);
  EXPECT_EQ(outside.faults[0].kind, FaultKind::kOutOfBounds);
  EXPECT_EQ(outside.faults[0].count, 2);
  EXPECT_THAT(outside.summary, ::testing::HasSubstr("offset 0, output row 1: the pair with input "
                                                    "row 0 (of 3) has a row outside the bounds"));
  EXPECT_THAT(report({{-1, -1, 1}, {-1, 1, 2}, {-1, 2, -1}}).faults,
              ElementsAre(::testing::Field(&Fault::kind, FaultKind::kMissingPair)));
}

TEST_P(Bounded, ARowThatWasMadeOutsideFailsTheStandardLevel) {
  const CoordinateMap fine = sites({{0, 0}, {0, 2}});
  const KernelShape shape = generating(within(dense_like(3, 2, 1), {2}));
  const CoordinateMap coarse = output_coordinates(fine, shape, context_);
  const detail::Quad outside{{0, 4, 0, 0}};
  backend_->upload(detail::Cloud::sites_of(coarse)->view(*backend_).table.sites.quads + 1, &outside,
                   sizeof outside);
  const VerifiedMap map = kernel_map(fine, coarse, shape, context_);
  EXPECT_THAT([&] { table_of(map, coarse); },
              fails_with<VerificationError>("output row 1 lies outside the bounds"));
}

VOXACT_ON_EACH_DEVICE(Bounded);

}  // namespace
}  // namespace voxact::test
