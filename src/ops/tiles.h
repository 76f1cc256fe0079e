// The kinds of tile that the fused GPU kernels have, and the terms of their costs. Each
// architecture lists its own in a file beside this one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "maps/layout.h"

namespace voxact::detail {

enum class TileKind : std::uint8_t {
  kPlain,       ///< Copies rows in 16-byte chunks, from a padded copy if need be.
  kRagged,      ///< Also copies 8 or 4 bytes at a time, which costs the others a branch.
  kPersistent,  ///< One block on each multiprocessor takes tile after tile. It copies all three
                ///< ways.
};

/// One block's share of a convolution, and how it streams its operands.
struct Tile {
  int groups;       ///< Of kGroupRows output rows; each has four warps.
  int columns;      ///< Output channels.
  int depth_bytes;  ///< Of a feature row, in a stage: 32, 64 or 128.
  int stages;
  int stages_per_round = 1;  ///< That are multiplied between two barriers.
  TileKind kind = TileKind::kPlain;

  /// Elements of padding that keep the rows of staged results out of each other's banks.
  static constexpr int kStagingPadding = 8;

  [[nodiscard]] constexpr bool persistent() const { return kind == TileKind::kPersistent; }
  [[nodiscard]] constexpr int rows() const { return groups * kGroupRows; }
  [[nodiscard]] constexpr int threads() const { return groups * 128; }
  [[nodiscard]] constexpr int rounds_ahead() const { return stages / stages_per_round - 1; }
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

constexpr Tile ragged(Tile tile) {
  tile.kind = TileKind::kRagged;
  return tile;
}

/// Microseconds, fitted to benchmarks/tile_sweep.cpp.
struct TileCosts {
  double round_latency;          ///< Of one round of a block that runs alone,
  double latency_per_kib;        ///< and for each KiB of its stages;
  double shallow_penalty;        ///< longer with few stages in flight.
  double finish_latency;         ///< Of its epilogue, for each 64 columns.
  double stage_per_group;        ///< Of a busy multiprocessor's time, for a stage,
  double stage_per_kib;          ///< for each KiB of it,
  double finish_per_group;       ///< and for each 64 x 64 results;
  double low_occupancy_penalty;  ///< longer with few blocks to hide each other's waits.
};

/// The same for persistent tiles, which have a multiprocessor to themselves.
struct PersistentCosts {
  double start;
  double stage;
  double stage_per_width;  ///< For each 64 columns, as is the next.
  double finish_per_width;
  /// Tiles are dealt out beforehand, so the heaviest one's block still has this much of a usual
  /// share.
  double after_heaviest;
};

/// One block's share of a weight gradient on mma.sync: `side` input by `side` output channels.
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

/// How the depthwise kernels cut a row. Eight threads each take four channels of a band, and a
/// block takes a slice of up to four bands.
struct DepthwiseTile {
  static constexpr int kQuad = 4;
  static constexpr int kBand = 8 * kQuad;
  static constexpr int kMostBands = 4;
  static constexpr int kResident = 2;  ///< Blocks of a weight gradient on a multiprocessor.

  int channels;

  [[nodiscard]] constexpr int slices() const { return ceil_div(channels, kMostBands * kBand); }
  [[nodiscard]] constexpr int bands() const { return ceil_div(channels, slices() * kBand); }
};

}  // namespace voxact::detail
