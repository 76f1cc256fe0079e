#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace voxact::detail {

using Colour = std::array<std::uint8_t, 3>;

/// Grey for -1.
inline Colour colour_of(std::int32_t label) {
  if (label < 0) return {128, 128, 128};
  // Steps of the golden ratio keep each hue far from those just before it.
  const double hue = 6 * std::fmod(0.6 + label * std::numbers::phi, 1);
  const double saturation = label % 3 == 2 ? 0.45 : 0.8;
  const double value = label % 2 == 0 ? 255 : 215;
  Colour colour = {};
  for (int channel = 0; channel < 3; ++channel) {
    const double turn = std::fmod(5 - 2 * channel + hue, 6);
    colour[channel] = static_cast<std::uint8_t>(
        value * (1 - saturation * std::clamp(std::min(turn, 4 - turn), 0.0, 1.0)));
  }
  return colour;
}

}  // namespace voxact::detail
