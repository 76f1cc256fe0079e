#include <cmath>
#include <map>

#include "support/conv_case.h"

namespace voxact::test {
namespace {

using ::testing::ElementsAre;

class VoxelGenerator : public ConvRig {
 protected:
  struct Outputs {
    Tensor voxels;
    Tensor cells;
    Tensor counts;
    Tensor voxel_of_point;
  };

  /// On a grid of 6 by 5 cells of 0.3 from -0.9.
  VoxelGeneration call_for(const Tensor& points, int most_voxels, int most_points) {
    out_ = {tensor(DType::kFloat32, {most_voxels, most_points, points.view.shape[1]}),
            tensor(DType::kInt32, {most_voxels, 2}), tensor(DType::kInt32, {most_voxels}),
            tensor(DType::kInt64, {points.view.shape[0]})};
    return {points,     {-0.9F, -0.9F}, {0.3F, 0.3F},       {6, 5}, false, out_.voxels,
            out_.cells, out_.counts,    out_.voxel_of_point};
  }

  static std::vector<double> head(std::vector<double> values, std::size_t count) {
    values.resize(count);
    return values;
  }

  Outputs out_;
};

TEST_P(VoxelGenerator, KeepsTheEarliestVoxelsAndPoints) {
  const Tensor points = random(DType::kFloat32, {400, 3});
  const std::vector<double> values = values_of(points);
  for (const auto& [most_voxels, most_points] : {std::pair{100, 50}, {7, 3}, {0, 1}}) {
    std::map<std::vector<double>, int> voxel_at;
    std::vector<double> voxels;
    std::vector<double> cells;
    std::vector<double> counts;
    std::vector<double> voxel_of_point;
    for (auto point = values.begin(); point != values.end(); point += 3) {
      const auto cell_of = [](double x) {
        return std::floor((static_cast<float>(x) + 0.9F) / 0.3F);
      };
      const std::vector<double> cell{cell_of(point[0]), cell_of(point[1])};
      const bool inside = cell[0] >= 0 && cell[0] < 6 && cell[1] >= 0 && cell[1] < 5;
      if (inside && !voxel_at.contains(cell) && std::ssize(counts) < most_voxels) {
        voxel_at[cell] = static_cast<int>(counts.size());
        cells.insert(cells.end(), cell.begin(), cell.end());
        counts.push_back(0);
        voxels.resize(counts.size() * most_points * 3);
      }
      const int voxel = voxel_at.contains(cell) ? voxel_at[cell] : -1;
      voxel_of_point.push_back(voxel);
      if (voxel < 0 || counts[voxel] == most_points) continue;
      const std::int64_t place = voxel * most_points + static_cast<int>(counts[voxel]++);
      std::copy_n(point, 3, voxels.begin() + place * 3);
    }
    ASSERT_EQ(generate_voxels(call_for(points, most_voxels, most_points), context_), counts.size());
    EXPECT_EQ(head(values_of(out_.voxels), voxels.size()), voxels);
    EXPECT_EQ(head(values_of(out_.cells), cells.size()), cells);
    EXPECT_EQ(head(values_of(out_.counts), counts.size()), counts);
    EXPECT_EQ(values_of(out_.voxel_of_point), voxel_of_point);
  }
}

TEST_P(VoxelGenerator, PadsWithTheMeanAndDropsWhatIsNotFinite) {
  const Tensor points =
      tensor(DType::kFloat32, {5, 2}, {0.125, 0.125, NAN, 0, 0.25, 0.25, 0, INFINITY, 0, -1e30});
  VoxelGeneration call = call_for(points, 1, 3);
  call.pads_with_mean = true;
  EXPECT_EQ(generate_voxels(call, context_), 1);
  EXPECT_THAT(values_of(out_.voxels), ElementsAre(0.125, 0.125, 0.25, 0.25, 0.1875, 0.1875));
  EXPECT_THAT(values_of(out_.voxel_of_point), ElementsAre(0, -1, 0, -1, -1));
  EXPECT_EQ(generate_voxels(call_for(tensor(DType::kFloat32, {0, 2}), 4, 3), context_), 0);
}

TEST_P(VoxelGenerator, NamesWhatDoesNotFit) {
  const Tensor points = random(DType::kFloat32, {10, 3});
  const auto with = [&](const auto& change) {
    return [&, change] {
      VoxelGeneration call = call_for(points, 4, 2);
      change(call);
      generate_voxels(call, context_);
    };
  };
  using Call = VoxelGeneration;
  EXPECT_THAT(with([](Call& call) { call.low = {0}; }), fails_with("one value for each axis"));
  EXPECT_THAT(with([](Call& call) { call.voxel_size[1] = 0; }), fails_with("positive and finite"));
  EXPECT_THAT(with([](Call& call) { call.grid[0] = 0; }), fails_with("has no cells"));
  EXPECT_THAT(with([](Call& call) { call.points.shape[1] = 1; }), fails_with("need 2 channels"));
  EXPECT_THAT(with([](Call& call) { call.voxels.shape[1] = 0; }), fails_with("room for 1 to"));
  EXPECT_THAT(with([](Call& call) { call.counts.shape[0] = 3; }), fails_with("the counts must be"));
}

VOXACT_ON_EACH_DEVICE(VoxelGenerator);

}  // namespace
}  // namespace voxact::test
