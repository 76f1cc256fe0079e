// The tiles and costs of the wgmma path, which Hopper takes.
#pragma once

#include <array>
#include <span>

#include "ops/tiles.h"

namespace voxact::detail::sm90 {

constexpr Tile persistent(int columns, int stages) {
  return {2, columns, 128, stages, 1, TileKind::kPersistent};
}

// clang-format off
inline constexpr std::array kTiles{
    Tile{1, 16, 32, 8, 2},
    Tile{1, 32, 64, 4}, Tile{1, 32, 64, 6, 2}, Tile{1, 32, 128, 6, 2},
    Tile{1, 64, 128, 3}, Tile{1, 64, 128, 6, 2}, Tile{1, 64, 128, 9, 3},
    Tile{1, 96, 64, 4}, Tile{1, 128, 128, 4},
    Tile{2, 96, 64, 6, 2}, Tile{2, 96, 128, 3}, Tile{2, 128, 128, 3},
    ragged({1, 32, 32, 8, 2}), ragged({1, 32, 64, 4}),
    ragged({1, 64, 128, 3}), ragged({1, 64, 128, 6, 2}),
    persistent(128, 6), persistent(192, 5), persistent(256, 4),
};
// clang-format on
inline constexpr TileCosts kCosts{0.170, 0.00507, 1.61, 0, 0.0161, 0.00685, 0.867, 0.441};
inline constexpr PersistentCosts kPersistentCosts{3.85, 0.12, 0.0814, 1.2, 0.5};

inline constexpr std::array kFloat32Tiles{persistent(32, 8), persistent(64, 6), persistent(96, 5),
                                          persistent(128, 4)};
inline constexpr PersistentCosts kFloat32Costs{4.01, 0.654, 0.127, 0.654, 0.197};
/// A float32 layer with fewer channels on either side is faster on mma.sync.
inline constexpr int kLeastFloat32Channels = 48;

/// A weight gradient's tile has this many input channels, and one of these numbers of output ones.
inline constexpr int kOuterHeight = 128;
inline constexpr std::array kOuterWidths{128, 192, 256};
/// With fewer channels on either side, a weight gradient is faster on mma.sync.
inline constexpr int kLeastOuterChannels = 65;

constexpr std::span<const int> outer_widths(int element_bytes) {
  return std::span(kOuterWidths).first(element_bytes == 2 ? 3 : 1);
}

}  // namespace voxact::detail::sm90
