// Layers on coordinates whose rows repeat sites.
#include "support/window_rig.h"

namespace voxact::test {
namespace {

using ::testing::ElementsAre;

class RepeatedRows : public WindowRig {
 protected:
  CoordinateMap all_rows(const Points& points) { return insert(points).all_rows(context_); }
  Tensor column(const std::vector<double>& values) {
    return tensor(DType::kFloat32, {std::ssize(values), 1}, values);
  }

  Points points_ = random_points({.points = 300, .dimension = 2, .extent = 11});
};

TEST_P(RepeatedRows, AreKeptInTheirOrder) {
  const Voxels voxels = insert(points_);
  ASSERT_LT(voxels.map().fetch_rows(context_), 250);
  EXPECT_EQ(points_of(voxels.all_rows(context_)), points_);
  EXPECT_EQ(voxels.all_rows(context_).identity(), voxels.all_rows(context_).identity());
  const Voxels apart = insert(distinct(points_));
  EXPECT_EQ(apart.all_rows(context_).identity(), apart.map().identity());
}

TEST_P(RepeatedRows, ReadThemselvesAtTheCentreAndFirstRowsElsewhere) {
  const CoordinateMap rows = all_rows(points_);
  for (const KernelShape& shape : {dense_like(3, 1, 1), dense_like(7, 1, 3), dense_like(1, 1, 0),
                                   dense_like(2, 1, 1), within(dense_like(3, 1, 1), {4}, 1)}) {
    expect_right(rows, rows, shape);
  }
  const CoordinateMap wide = all_rows(random_points({.dimension = 4, .extent = 3}));
  expect_right(wide, wide, dense_like(3, 1, 1));
}

TEST_P(RepeatedRows, StridedLayersReadFirstRowsAndInversesWriteEveryRow) {
  const CoordinateMap fine = all_rows(points_);
  for (const KernelShape& window : {dense_like(3, 2, 1), dense_like(2, 2, 0)}) {
    const KernelShape shape = generating(within(window, {2}));
    const CoordinateMap coarse = output_coordinates(fine, shape, context_);
    ASSERT_EQ(points_of(coarse), generated(points_, shape, 1, 2));
    expect_right(fine, coarse, shape);
    expect_right(coarse, fine, transposing(window));
  }
}

TEST_P(RepeatedRows, PoolsHaveExactGradients) {
  const CoordinateMap fine = all_rows({{0, 0}, {0, 1}, {0, 0}});
  const KernelShape down = dense_like(2, 2, 0);
  const CoordinateMap coarse = output_coordinates(fine, down, context_);
  const Tensor one = tensor(DType::kFloat32, {1, 1});
  const Tensor three = tensor(DType::kFloat32, {3, 1});
  const VerifiedMap map = kernel_map(fine, coarse, down, context_);
  pool(map, {column({2, 4, 100}), one, Reduction::kMean}, context_);
  EXPECT_THAT(values_of(one), ElementsAre(3));
  pool_gradient(map, {column({8}), three, Reduction::kMean}, context_);
  EXPECT_THAT(values_of(three), ElementsAre(4, 4, 0));

  const auto up = std::get<IndexMap>(window_map(coarse, fine, transposing(down), context_));
  pool_gradient(up, {column({1, 10, 100}), one}, context_);
  EXPECT_THAT(values_of(one), ElementsAre(111));
  EXPECT_THAT(
      [&] {
        pool_gradient(kernel_map(coarse, fine, transposing(down), context_), {three, one},
                      context_);
      },
      fails_with("repeat sites", "window_map"));
}

TEST_P(RepeatedRows, AnImportedTableMustNameTheRightRepeat) {
  const CoordinateMap rows = all_rows({{0, 0}, {0, 1}, {0, 0}});
  const auto kinds = [&](const Table& table) {
    std::vector<FaultKind> found;
    for (const Fault& fault : verify_table(tensor(table), rows, rows, {}, context_).faults)
      found.push_back(fault.kind);
    return found;
  };
  const auto wrong = ElementsAre(FaultKind::kWrongNeighbour, FaultKind::kMissingPair);
  EXPECT_THAT(kinds({{-1, 0, -1}, {0, 1, 2}, {1, -1, 1}}), ElementsAre());
  EXPECT_THAT(kinds({{-1, 2, -1}, {0, 1, 2}, {1, -1, 1}}), wrong);
  EXPECT_THAT(kinds({{-1, 0, -1}, {0, 1, 0}, {1, -1, 1}}), wrong);
  EXPECT_THAT(kinds({{-1, 0, -1}, {0, 1, 2}, {1, -1, -1}}), ElementsAre(FaultKind::kMissingPair));
}

TEST_P(RepeatedRows, AreNotMergedByPruning) {
  const CoordinateMap rows = all_rows({{0, 0}, {0, 0}});
  EXPECT_THAT([&] { prune(rows, tensor(DType::kInt32, {2}, {1, 1}), context_); },
              fails_with("repeat sites"));
}

VOXACT_ON_EACH_DEVICE(RepeatedRows);

}  // namespace
}  // namespace voxact::test
