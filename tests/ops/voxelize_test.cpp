#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "maps/cloud.h"
#include "support/conv_case.h"

namespace voxact::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsNan;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class Voxelize : public ConvRig {
 protected:
  std::vector<double> reduced(const Voxels& voxels, const Tensor& features, Reduction reduction) {
    const Tensor out =
        tensor(features.view.dtype, {voxels.map().fetch_rows(context_), features.view.shape[1]});
    voxels.reduce(features, reduction, out, context_);
    return values_of(out);
  }
};

TEST_P(Voxelize, CombinesRepeatedPointsInEachWay) {
  const Voxels voxels = insert(on_a_line({4, 7, 4}));
  const Tensor inverse = tensor(DType::kInt64, {3});
  voxels.copy_inverse(inverse, context_);
  EXPECT_THAT(values_of(inverse), ElementsAre(0, 1, 0));
  for (const DType dtype : kDTypes) {
    const Tensor features = tensor(dtype, {3, 2}, {1, -8, 5, -2, 3, -4});
    EXPECT_THAT(reduced(voxels, features, Reduction::kFirst), ElementsAre(1, -8, 5, -2));
    EXPECT_THAT(reduced(voxels, features, Reduction::kSum), ElementsAre(4, -12, 5, -2));
    EXPECT_THAT(reduced(voxels, features, Reduction::kMean), ElementsAre(2, -6, 5, -2));
    EXPECT_THAT(reduced(voxels, features, Reduction::kMax), ElementsAre(3, -4, 5, -2));
  }
}

TEST_P(Voxelize, SumsInPointOrderToTheBit) {
  const Points points = random_points({.points = 30'000, .extent = 12});
  const Tensor features = random(DType::kFloat64, {std::ssize(points), 1});
  const std::vector<double> values = values_of(features);
  std::map<Point, double> sums;
  for (std::size_t i = 0; i < points.size(); ++i) sums[points[i]] += values[i];
  std::vector<double> expected;
  for (const Point& voxel : distinct(points)) expected.push_back(sums[voxel]);
  EXPECT_EQ(reduced(insert(points), features, Reduction::kSum), expected);
}

TEST_P(Voxelize, KeepsNanInAMaximum) {
  const Tensor features = tensor(DType::kFloat32, {3, 3}, {kNan, 1, 1, 2, kNan, 2, 3, 3, kNan});
  EXPECT_THAT(reduced(insert(on_a_line({0, 0, 0})), features, Reduction::kMax),
              ElementsAre(IsNan(), IsNan(), IsNan()));
}

TEST_P(Voxelize, DividesInFloat64) {
  // The float32 nearest to 0.35 is below it, but a float32 division by 0.05 rounds up to 7.
  const Tensor points = tensor(DType::kFloat32, {2, 2}, {0.35, -0.01, 1.0, 2.5});
  const Tensor batch = tensor(DType::kInt64, {2}, {3, 0});
  const Voxels voxels = voxelize(points, {.voxel_size = {0.05, 2.0}, .batch = batch}, context_);
  EXPECT_EQ(points_of(voxels.map()), (Points{{3, 6, -1}, {0, 20, 1}}));
}

TEST_P(Voxelize, AcceptsNoPoints) {
  const Voxels voxels = voxelize(tensor(DType::kFloat32, {0, 3}), {}, context_);
  EXPECT_EQ(voxels.map().fetch_rows(context_), 0);
  EXPECT_TRUE(reduced(voxels, tensor(DType::kFloat32, {0, 5}), Reduction::kMean).empty());
}

TEST_P(Voxelize, NamesBadInput) {
  const Tensor points = tensor(DType::kFloat64, {2, 1}, {0, 1e6});
  const auto at = [&](double size) { return [&, size] { voxelize(points, {size}, context_); }; };
  EXPECT_THAT(at(1e-4), fails_with("point 1 is (1000000)", "outside the int32 range"));
  EXPECT_THAT(at(0), fails_with("voxel size must be positive"));
  EXPECT_THAT(at(kNan), fails_with("voxel size must be positive"));
  EXPECT_THAT(at(std::numeric_limits<double>::infinity()), fails_with("must be finite"));
  EXPECT_THAT([&] { voxelize(points, {.batch = tensor(DType::kInt32, {3})}, context_); },
              fails_with("batch indices", "[2], not [3]"));
  const Voxels voxels = voxelize(points, {}, context_);
  EXPECT_THAT([&] { reduced(voxels, tensor(DType::kFloat32, {3, 1}), Reduction::kSum); },
              fails_with("3 rows", "2 points"));
  const Tensor labels = tensor(DType::kInt64, {2, 1}, {7, 9});
  EXPECT_THAT([&] { reduced(voxels, labels, Reduction::kMean); }, fails_with("not int64"));
  EXPECT_THAT(reduced(voxels, labels, Reduction::kFirst), ElementsAre(7, 9));
}

TEST_P(Voxelize, FollowsNoCorruptLinkFromPointToVoxel) {
  const Voxels voxels = insert(on_a_line({4, 7, 4}));
  const detail::Row wrong = 1 << 20;
  const detail::Row* const links =
      detail::Cloud::sites_of(voxels.map())->candidate_rows(*backend_).data();
  backend_->upload(const_cast<detail::Row*>(links) + 1, &wrong, sizeof wrong);
  for (const Reduction reduction : {Reduction::kFirst, Reduction::kSum}) {
    EXPECT_THAT([&] { reduced(voxels, random(DType::kFloat32, {3, 1}), reduction); },
                fails_with<VerificationError>("failed verification at item 1"));
  }
}

VOXACT_ON_EACH_DEVICE(Voxelize);

}  // namespace
}  // namespace voxact::test
