#include "support/rig.h"

namespace voxact::test {
namespace {

TEST(KernelOffsets, VaryTheFirstAxisFastestAndCentreOnlyOddSizes) {
  EXPECT_EQ(kernel_offsets({.size = {3, 2}}, 2),
            (Offsets{{-1, 0}, {0, 0}, {1, 0}, {-1, 1}, {0, 1}, {1, 1}}));
}

TEST(KernelOffsets, OfACrossStartAtTheCentre) {
  EXPECT_EQ(kernel_offsets({.size = {5, 3}, .region = Region::kCross}, 2),
            (Offsets{{0, 0}, {1, 0}, {2, 0}, {-2, 0}, {-1, 0}, {0, 1}, {0, -1}}));
}

TEST(KernelOffsets, NameWhatIsWrongWithAShape) {
  const auto of = [](const KernelShape& shape, int dimension = 2) {
    return [=] { kernel_offsets(shape, dimension); };
  };
  EXPECT_THAT(of({.size = 0}), fails_with("kernel size must be positive"));
  EXPECT_THAT(of({.size = {3, 3, 3}}), fails_with("3 values", "2 spatial axes"));
  EXPECT_THAT(of({.size = 2, .region = Region::kCross}), fails_with("odd sizes"));
  EXPECT_THAT(of({.size = 1 << 30}, 6), fails_with("more than 32768 offsets"));
  EXPECT_THAT(of({}, 7), fails_with("7 spatial axes"));
  EXPECT_THAT(of({.region = Region::kCustom}), fails_with("at least one offset"));
  EXPECT_THAT(of({.offsets = {{0, 0}}}), fails_with("region is not custom"));
  EXPECT_THAT(of({.region = Region::kCustom, .offsets = {{1}}}), fails_with("offset (1) has 1"));
  EXPECT_THAT(of({.region = Region::kCustom, .offsets = {{1, 2}, {1, 2}}}),
              fails_with("(1, 2) is listed twice"));
}

}  // namespace
}  // namespace voxact::test
