// What the host is spared: a map for size 1, and a wait for each count and verdict.
#include "maps/checked_map.h"
#include "maps/cloud.h"
#include "maps/uncached_map.h"
#include "support/conv_case.h"

namespace voxact::test {
namespace {

using namespace detail;

class Waits : public ConvRig {};

TEST_P(Waits, SizeOneOnItsOwnRowsAllocatesNothing) {
  const CoordinateMap rows = sites(random_points({}));
  allocator_.refuse_in = 0;
  const VerifiedMap map = kernel_map(rows, rows, {.size = 1}, context_);
  EXPECT_EQ(map.fetch_pairs(context_), rows.fetch_rows(context_));
  EXPECT_EQ(allocator_.refuse_in.exchange(-1), 0);
}

TEST_P(Waits, SizeOneOnItsOwnRowsIsRightOnEveryPath) {
  for (const int count : {1, 63, 64, 128, 129, 700}) {
    Points line;
    for (int x = 0; x < count; ++x) line.push_back({0, x, 0, 0});
    for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
      const Layer layer{.dtype = dtype, .in = 24, .out = 40, .shape = {.size = 1}};
      const ConvCase made = make_case(layer, sites(line), line);
      for (const Path path : paths(dtype)) {
        const Tensor out = tensor(dtype, {count, layer.out});
        Convolution call = made.on(path);
        call.out = out;
        convolve(made.map, call, context_);
        expect_close(out, made.expected);
      }
      expect_gradients(layer, made);
    }
  }
}

TEST_P(Waits, SizeOneOnItsOwnRowsPoolsEachRowAlone) {
  const CoordinateMap rows = insert(on_a_line({0, 1, 0})).all_rows(context_);
  const VerifiedMap map = kernel_map(rows, rows, {.size = 1}, context_);
  const Tensor features = random(DType::kFloat32, {3, 5});
  for (const Reduction reduction : {Reduction::kSum, Reduction::kMean, Reduction::kMax}) {
    const Tensor out = tensor(DType::kFloat32, {3, 5});
    const Tensor back = tensor(DType::kFloat32, {3, 5});
    const Tensor winners = tensor(DType::kInt32, {3, 5});
    pool(map, {features, out, reduction, winners}, context_);
    pool_gradient(map, {features, back, reduction, winners}, context_);
    EXPECT_EQ(values_of(out), values_of(features));
    EXPECT_EQ(values_of(back), values_of(features));
  }
}

TEST_P(Waits, AnUncachedMapIsRightAndIsNotKept) {
  const CoordinateMap fine = sites(random_points({}));
  const KernelShape shape{.size = 2, .stride = 2};
  const CoordinateMap coarse = output_coordinates(fine, shape, context_);
  const auto table_of = [&](const VerifiedMap& map) {
    const Tensor out = tensor(DType::kInt32, {map.volume(), coarse.fetch_rows(context_)});
    map.copy_table(out, context_);
    return values_of(out);
  };
  const auto found = table_of(uncached_kernel_map(fine, coarse, shape, context_));
  EXPECT_TRUE(Cloud::of(fine).kernel_maps().empty());
  EXPECT_EQ(found, table_of(kernel_map(fine, coarse, shape, context_)));
}

TEST_P(Waits, OneReadsEveryCountAndVerdictOfTheCloud) {
  const Points points = random_points({.points = 500, .extent = 30});
  const CoordinateMap fine = sites(points);
  std::vector<CoordinateMap> levels;
  std::vector<VerifiedMap> maps;
  for (const int stride : {2, 4, 8}) {
    levels.push_back(output_coordinates(fine, {.stride = stride}, context_));
    // More maps than one launch gathers.
    for (int dilation = 1; dilation <= 12; ++dilation)
      maps.push_back(kernel_map(levels.back(), levels.back(), {.dilation = dilation}, context_));
  }
  EXPECT_FALSE(CheckedMap::of(maps.back()).density());
  CheckedMap::of(maps[0]).require_passed(*backend_);
  for (const VerifiedMap& map : maps) EXPECT_TRUE(CheckedMap::of(map).density());
  for (const CoordinateMap& level : levels) {
    EXPECT_TRUE(Cloud::sites_of(level)->is_counted());
    EXPECT_EQ(points_of(level), rounded_down(points, level.stride()));
  }
}

TEST_P(Waits, AFailedMapIsNotPassedWithTheOthers) {
  const CoordinateMap fine = sites(random_points({}));
  const CoordinateMap coarse = output_coordinates(fine, {.stride = 2}, context_);
  const Row far = 1 << 20;
  backend_->upload(Cloud::sites_of(coarse)->candidate_rows(*backend_).data(), &far, sizeof far);
  const VerifiedMap broken = kernel_map(fine, coarse, {.size = 2, .stride = 2}, context_);
  const VerifiedMap intact = kernel_map(fine, fine, {}, context_);
  EXPECT_NO_THROW(table_of(intact, fine));
  EXPECT_THAT([&] { table_of(broken, coarse); },
              fails_with<VerificationError>("breaks the layout"));
  EXPECT_THAT([&] { std::ignore = broken.fetch_pairs(context_); },
              fails_with<VerificationError>("breaks the layout"));
}

TEST_P(Waits, PairsAreCountedWithTheVerdict) {
  const CoordinateMap line = sites(on_a_line({0, 1, 2, 5}));
  const VerifiedMap map = kernel_map(line, line, {}, context_);
  EXPECT_EQ(map.fetch_pairs(context_), 8);
  EXPECT_TRUE(CheckedMap::of(map).density());
  const CoordinateMap none = sites({});
  EXPECT_EQ(kernel_map(none, none, {}, context_).fetch_pairs(context_), 0);
}

VOXACT_ON_EACH_DEVICE(Waits);

}  // namespace
}  // namespace voxact::test
