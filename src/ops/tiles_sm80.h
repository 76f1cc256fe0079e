// The tiles and costs of the mma.sync path, which sm_80 and later cards take.
#pragma once

#include <array>
#include <span>

#include "ops/tiles.h"

namespace voxact::detail::sm80 {

// clang-format off
/// These fit the 99 KiB that the smallest such cards give a block.
inline constexpr std::array kTiles{
    Tile{1, 32, 64, 4}, Tile{1, 64, 128, 3}, Tile{1, 96, 64, 4}, Tile{1, 128, 64, 4},
    ragged({1, 32, 32, 8, 2}), ragged({1, 32, 64, 4}), ragged({1, 64, 128, 3}),
};
// clang-format on
inline constexpr TileCosts kCosts{0.134, 0.0169, 0, 0.29, 0.0253, 0.0073, 0.53, 1.31};

/// float32 keeps two sets of sums in registers, so its tiles are narrower.
inline constexpr std::array kFloat32Tiles{Tile{1, 32, 128, 3}, Tile{1, 64, 128, 3},
                                          Tile{1, 96, 128, 3}, ragged({1, 32, 128, 3}),
                                          ragged({1, 64, 128, 3})};
inline constexpr TileCosts kFloat32Costs{0, 0.0482, 0.30, 1.40, 0, 0.0163, 0.097, 4.22};

/// Of weight gradients.
inline constexpr std::array kSquareSides{32, 64, 96, 128};

constexpr std::span<const int> square_sides(int element_bytes) {
  return std::span(kSquareSides).first(element_bytes == 2 ? 4 : 2);
}

}  // namespace voxact::detail::sm80
