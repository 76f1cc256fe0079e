#include "support/rig.h"

namespace voxact::test {
namespace {

using ::testing::ElementsAre;

class Relations : public Rig {
 protected:
  std::vector<double> sources_of(const IndexMap& map) {
    const Tensor out = tensor(DType::kInt64, {map.links()});
    map.copy_sources(out, context_);
    return values_of(out);
  }
  std::vector<double> targets_of(const IndexMap& map) { return sources_of(map.reversed()); }
};

TEST_P(Relations, APrunedMapReturnsToTheLevelThatItsSourceCameFrom) {
  const KernelShape halve{.size = 2, .stride = 2};
  const CoordinateMap middle = output_coordinates(sites(on_a_line({0, 1, 2, 9})), halve, context_);
  const CoordinateMap coarse = output_coordinates(middle, halve, context_);
  const Related kept = prune(coarse, tensor(DType::kInt32, {2}, {0, 5}), context_);
  EXPECT_EQ(points_of(kept.map), on_a_line({8}));
  EXPECT_THAT(sources_of(kept.links), ElementsAre(1));
  const CoordinateMap back =
      output_coordinates(kept.map, {.size = 2, .stride = 2, .transposed = true}, context_);
  EXPECT_EQ(points_of(back), on_a_line({0, 2, 8}));
}

TEST_P(Relations, AUnionLinksEachInputInTurn) {
  const std::array inputs{sites(on_a_line({6, 0}), 6), sites(on_a_line({4, 0}), 4)};
  const Related all = unite(inputs, context_);
  EXPECT_EQ(points_of(all.map), on_a_line({6, 0, 4}));
  EXPECT_THAT(all.map.stride(), ElementsAre(2, 2, 2));
  EXPECT_THAT(targets_of(all.links), ElementsAre(0, 1, 2, 1));
}

TEST_P(Relations, SamplesRiseWhateverTheOrderOfThePoints) {
  const Related samples = group_by_sample(tensor({{512, 1}, {-3, 1}, {0, 7}, {512, 2}}), context_);
  EXPECT_EQ(points_of(samples.map), (Points{{-3, 0}, {0, 0}, {512, 0}}));
  EXPECT_THAT(targets_of(samples.links), ElementsAre(2, 0, 1, 2));
}

TEST_P(Relations, PointsMeetTheirCellOrTheirCorners) {
  const CoordinateMap map = sites({{0, 0}, {0, -4}}, 4);
  const Tensor points = tensor(DType::kFloat32, {3, 2}, {0, -1, 1, 0, 0, 3});
  const IndexMap cells = locate(map, points, Match::kCell, context_);
  EXPECT_THAT(sources_of(cells), ElementsAre(1, 0));
  EXPECT_THAT(targets_of(cells), ElementsAre(0, 2));

  const IndexMap corners = locate(map, points, Match::kCorners, context_);
  const Tensor weights = tensor(DType::kFloat32, {3});
  corners.copy_weights(weights, context_);
  EXPECT_THAT(sources_of(corners), ElementsAre(1, 0, 0));
  EXPECT_THAT(values_of(weights), ElementsAre(0.25, 0.75, 0.25));
}

TEST_P(Relations, ARowOutsideTheGridIsNamedAndNotWrapped) {
  const Grid grid{.shape = {1, 4, 4, 4}, .origin = {0, 0, 0}};
  EXPECT_THAT(targets_of(place_in_grid(sites({{0, 1, 2, 3}}), grid, context_)), ElementsAre(27));
  EXPECT_THAT([&] { place_in_grid(sites({{0, 0, 0, 0}, {0, 0, 0, 4}}), grid, context_); },
              fails_with("row 1 is (0, 0, 0, 4)", "(1, 4, 4, 4)"));
}

VOXACT_ON_EACH_DEVICE(Relations);

}  // namespace
}  // namespace voxact::test
