#include "core/element.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace voxact::detail {
namespace {

template <class Half>
float value_of(int bits) {
  return static_cast<float>(reinterpret_bits<Half>(static_cast<std::uint16_t>(bits)));
}

/// Every finite value survives, and what lies between two goes to the nearer, or to the even one.
template <class Half>
void expect_rounds_to_nearest_even(int infinity) {
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float low = value_of<Half>(bits);
    const float high = value_of<Half>(bits + 1);
    const float middle = low + (high - low) / 2;
    ASSERT_EQ(Half(low).bits, bits);
    ASSERT_EQ(Half(-low).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(middle, low)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, high)).bits, bits + 1);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
  }
  EXPECT_EQ(Half(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_TRUE(std::isinf(value_of<Half>(infinity)));
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::numeric_limits<float>::quiet_NaN()))));
}

TEST(Float16, HasTheValuesOfBinary16) {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const int fraction = bits & 0x3ff;
    ASSERT_EQ(value_of<Float16>(bits), exponent == 0 ? std::ldexp(fraction, -24)
                                                     : std::ldexp(1024 + fraction, exponent - 25));
  }
}

TEST(Float16, RoundsToNearestEven) {
  expect_rounds_to_nearest_even<Float16>(0x7c00);
  EXPECT_EQ(Float16(65519.0F).bits, 0x7bff);
  EXPECT_EQ(Float16(65520.0F).bits, 0x7c00);
}

TEST(BFloat16, RoundsToNearestEven) { expect_rounds_to_nearest_even<BFloat16>(0x7f80); }

}  // namespace
}  // namespace voxact::detail
