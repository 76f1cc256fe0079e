#include "ops/conv_plan.h"

#include "ops/tiles_sm90.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;
using ::testing::HasSubstr;

constexpr DeviceTraits kCpu;
constexpr DeviceTraits kH100{true, true, true, 132, 227 * 1024};
constexpr DeviceTraits kRtx4090{true, true, false, 128, 99 * 1024};
constexpr DeviceTraits kT4{true, false, false, 40, 64 * 1024};

PathChoice choice(DType dtype, const DeviceTraits& device, std::optional<Path> forced = {}) {
  return plan_conv(
             {.dtype = dtype, .rows = 1000, .in_channels = 4, .out_channels = 19, .forced = forced},
             device)
      .choice;
}

TEST(ConvPlan, TakesTheFastestPathThatCanServe) {
  EXPECT_EQ(choice(DType::kFloat16, kH100).path, Path::kWgmma);
  EXPECT_EQ(choice(DType::kBFloat16, kH100).path, Path::kWgmma);
  EXPECT_EQ(choice(DType::kFloat32, kH100).path, Path::kMmaSync);
  EXPECT_EQ(choice(DType::kFloat64, kH100).path, Path::kFallback);
  EXPECT_EQ(choice(DType::kFloat16, kRtx4090).path, Path::kMmaSync);
  EXPECT_EQ(choice(DType::kFloat16, kT4).path, Path::kFallback);
  EXPECT_EQ(choice(DType::kFloat64, kCpu).path, Path::kCpu);
}

TEST(ConvPlan, SaysWhatRuledOutAFasterPath) {
  EXPECT_THAT(choice(DType::kFloat32, kH100).reason, HasSubstr("too narrow"));
  EXPECT_THAT(choice(DType::kFloat64, kH100).reason, HasSubstr("float64"));
  EXPECT_THAT(choice(DType::kFloat16, kRtx4090).reason, HasSubstr("Hopper"));
  EXPECT_THAT(choice(DType::kFloat16, kT4).reason, HasSubstr("sm_80"));
  EXPECT_THAT(choice(DType::kFloat16, kH100, Path::kMmaSync).reason, HasSubstr("forced"));
}

TEST(ConvPlan, RefusesAForcedPathThatCannotServe) {
  EXPECT_THAT([] { choice(DType::kFloat64, kH100, Path::kWgmma); }, fails_with("wgmma", "float64"));
  EXPECT_THAT([] { choice(DType::kFloat16, kRtx4090, Path::kWgmma); }, fails_with("Hopper"));
  EXPECT_THAT([] { choice(DType::kFloat16, kCpu, Path::kMmaSync); }, fails_with("on the CPU"));
  EXPECT_THAT([] { choice(DType::kFloat16, kH100, Path::kCpu); }, fails_with("on a GPU"));
}

TEST(ConvPlan, SplitsTheColumnsOfASmallCloudAndTakesTallTilesForALargeOne) {
  const auto tile = [](std::int64_t rows, int channels) {
    return plan_conv({.rows = rows, .in_channels = channels, .out_channels = channels}, kH100).tile;
  };
  EXPECT_LE(tile(300, 256).columns, 64);
  EXPECT_EQ(tile(1'000'000, 256).rows(), 128);
  EXPECT_EQ(tile(1'000'000, 32).columns, 32);
}

TEST(ConvPlan, KeepsMoreBlocksResidentForADenserMap) {
  const auto stages = [](double mean) {
    const ConvRequest request{
        .rows = 10'000, .in_channels = 192, .out_channels = 128, .density = Density{mean, 27}};
    return plan_conv(request, kH100).tile.stages;
  };
  EXPECT_LT(stages(20), stages(4));
}

TEST(ConvPlan, HasOnlyTilesThatFitEveryCardOfTheirPath) {
  for (const Tile& tile : sm90::kTiles) {
    EXPECT_TRUE(tile.persistent() || tile.shared_bytes(kMaxVolume) <= kH100.shared_bytes);
  }
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    for (const Tile& tile : tiles_of(Path::kMmaSync, dtype)) {
      EXPECT_LE(tile.shared_bytes(kMaxVolume), kRtx4090.shared_bytes);
    }
  }
}

TEST(ConvPlan, CutsAWeightGradientIntoOneWaveOfTilesThatFit) {
  for (const DeviceTraits& device : {kH100, kRtx4090}) {
    for (const auto& [channels, side] : {std::pair{4, 32}, {64, 64}, {96, 96}, {256, 128}}) {
      const OuterPlan plan = plan_weight_gradient({.rows = 1'000'000,
                                                   .in_channels = channels,
                                                   .out_channels = channels,
                                                   .forced = Path::kMmaSync},
                                                  device);
      const SquareTile tile{plan.width, 2};
      const int blocks =
          ceil_div(1'000'000, plan.chunk) * ceil_div(channels, side) * ceil_div(channels, side);
      EXPECT_EQ(plan.width, side);
      EXPECT_LE(ceil_div(blocks, device.multiprocessors) * tile.shared_bytes(),
                device.shared_bytes);
    }
  }
}

TEST(ConvPlan, TakesThePersistentKernelForWideLayersOnLargeClouds) {
  const auto persistent = [](std::int64_t rows, int channels) {
    return plan_conv({.rows = rows, .in_channels = channels, .out_channels = channels}, kH100)
        .tile.persistent();
  };
  EXPECT_TRUE(persistent(1'000'000, 256));
  EXPECT_TRUE(persistent(30'000, 1024));
  EXPECT_FALSE(persistent(300, 256));
  EXPECT_FALSE(persistent(1'000'000, 32));
}

TEST(ConvPlan, PicksTheFloat32PathByTheChannelsAlone) {
  for (const std::int64_t rows : {1, 1000, 10'000'000}) {
    const auto path = [&](int channels) {
      return plan_conv({DType::kFloat32, rows, 27, channels, channels}, kH100).choice.path;
    };
    EXPECT_EQ(path(16), Path::kMmaSync);
    EXPECT_EQ(path(128), Path::kWgmma);
  }
}

TEST(ConvPlan, FillsHoppersWavesWithTheTilesOfAWideWeightGradient) {
  for (const int channels : {128, 192, 256, 384, 512, 768, 1024, 1536}) {
    const OuterPlan plan = plan_weight_gradient(
        {.rows = 1'000'000, .in_channels = channels, .out_channels = channels}, kH100);
    const int blocks = ceil_div(1'000'000, plan.chunk) * ceil_div(channels, plan.height) *
                       ceil_div(channels, plan.width);
    EXPECT_EQ(plan.choice.path, Path::kWgmma);
    EXPECT_EQ(channels % plan.width, 0);
    EXPECT_GT(blocks, 0.9 * round_up(blocks, kH100.multiprocessors)) << channels;
  }
}

TEST(ConvPlan, TakesNarrowGroupsDirectlyAndBundlesTheirWeightGradients) {
  const auto layer = [](int width) {
    return ConvRequest{.rows = 1000, .in_channels = width, .out_channels = width, .groups = 64};
  };
  EXPECT_EQ(plan_conv(layer(4), kH100).choice.path, Path::kDirect);
  EXPECT_EQ(plan_conv(layer(8), kH100).choice.path, Path::kWgmma);
  EXPECT_EQ(plan_weight_gradient(layer(1), kH100).choice.path, Path::kDirect);
  EXPECT_EQ(plan_weight_gradient(layer(4), kH100).groups_at_once, 8);
}

}  // namespace
}  // namespace voxact::test
