// The tile shapes that the fused GPU kernels are compiled for.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "maps/layout.h"

namespace voxact::detail {

/// One block's share of a convolution, and how it streams its operands.
struct Tile {
  int groups;       ///< Of kGroupRows output rows; each has four warps.
  int columns;      ///< Output channels.
  int depth_bytes;  ///< Of a feature row, per pipeline step: 64 or 128.
  int stages;
  int steps = 1;  ///< In a round: the stages that are multiplied between two barriers.

  /// Elements of padding that keep the rows of staged results out of each other's banks.
  static constexpr int kStagingPadding = 8;

  [[nodiscard]] constexpr int rows() const { return groups * kGroupRows; }
  [[nodiscard]] constexpr int threads() const { return groups * 128; }
  [[nodiscard]] constexpr int rounds_ahead() const { return stages / steps - 1; }
  [[nodiscard]] constexpr int stage_bytes() const { return (rows() + columns) * depth_bytes; }
  /// The pipeline's stages, which the epilogue then reuses to stage its results.
  [[nodiscard]] constexpr int operand_bytes() const {
    return std::max(stages * stage_bytes(), rows() * (columns + kStagingPadding) * 4);
  }
  /// With the columns' scale and bias, the output rows, and one mask word's input rows.
  [[nodiscard]] constexpr int shared_bytes(int volume) const {
    return operand_bytes() + columns * 8 + rows() * 4 * (1 + std::min(volume, +kWordBits));
  }

  friend constexpr bool operator==(const Tile&, const Tile&) = default;
};

inline constexpr std::array kWgmmaTiles{
    Tile{1, 32, 64, 4},     Tile{1, 32, 64, 6, 2},  Tile{1, 32, 128, 6, 2}, Tile{1, 64, 128, 3},
    Tile{1, 64, 128, 6, 2}, Tile{1, 64, 128, 9, 3}, Tile{1, 96, 64, 4},     Tile{1, 128, 128, 4},
    Tile{2, 96, 64, 6, 2},  Tile{2, 96, 128, 3},    Tile{2, 128, 128, 3},
};

/// These fit the 99 KiB that the smallest sm_80+ cards give a block.
inline constexpr std::array kMmaSyncTiles{Tile{1, 32, 64, 4}, Tile{1, 64, 128, 3},
                                          Tile{1, 96, 64, 4}, Tile{1, 128, 64, 4}};

/// float32 keeps two sets of sums in registers, so its tiles are narrower.
inline constexpr std::array kFloat32Tiles{Tile{1, 32, 128, 3}, Tile{1, 64, 128, 3},
                                          Tile{1, 96, 128, 3}};

/// One block's share of a weight gradient: `side` input by `side` output channels.
struct SquareTile {
  static constexpr int kStages = 4;

  int side;
  int element_bytes;

  /// The pairs in a stage.
  [[nodiscard]] constexpr int depth() const { return side * element_bytes <= 128 ? 64 : 32; }
  /// Bytes between a stage's rows. The padding keeps a fragment's rows in different banks.
  [[nodiscard]] constexpr int pitch() const { return (side + 8) * element_bytes; }
  /// Each stage has two rows for each of its pairs, and the numbers of a later stage's rows.
  [[nodiscard]] constexpr int shared_bytes() const { return kStages * 2 * depth() * (pitch() + 4); }
  /// The blocks on a multiprocessor that registers allow. More would only add partial sums.
  [[nodiscard]] constexpr int most_resident() const { return side * element_bytes < 256 ? 3 : 2; }
};

inline constexpr std::array kSquareSides{32, 64, 96, 128};

constexpr std::span<const int> square_sides(int element_bytes) {
  return std::span(kSquareSides).first(element_bytes == 2 ? 4 : 2);
}

}  // namespace voxact::detail
