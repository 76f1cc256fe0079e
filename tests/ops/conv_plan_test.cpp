#include "ops/conv_plan.h"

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
  EXPECT_THAT(choice(DType::kFloat32, kH100).reason, HasSubstr("only float16 and bfloat16"));
  EXPECT_THAT(choice(DType::kFloat64, kH100).reason, HasSubstr("float64"));
  EXPECT_THAT(choice(DType::kFloat16, kRtx4090).reason, HasSubstr("Hopper"));
  EXPECT_THAT(choice(DType::kFloat16, kT4).reason, HasSubstr("sm_80"));
  EXPECT_THAT(choice(DType::kFloat16, kH100, Path::kMmaSync).reason, HasSubstr("forced"));
}

TEST(ConvPlan, RefusesAForcedPathThatCannotServe) {
  EXPECT_THAT([] { choice(DType::kFloat32, kH100, Path::kWgmma); }, fails_with("wgmma", "float32"));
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

TEST(ConvPlan, HasOnlyTilesThatFitEveryCardOfTheirPath) {
  for (const Tile& tile : kWgmmaTiles) EXPECT_LE(tile.shared_bytes(kMaxVolume), kH100.shared_bytes);
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    for (const Tile& tile : tiles_of(Path::kMmaSync, dtype)) {
      EXPECT_LE(tile.shared_bytes(kMaxVolume), kRtx4090.shared_bytes);
    }
  }
}

}  // namespace
}  // namespace voxact::test
