// The steps that list the cells of a dense grid, and move features between rows and cells.
#pragma once

#include <cstdint>

#include "core/first_broken.h"
#include "core/packs.h"
#include "core/segments.h"
#include "maps/site_steps.h"

namespace voxact::detail {

/// Stages every cell, the last axis varying fastest.
struct StageGrid {
  Staging staging;
  Site shape;  ///< The samples, and the cells on each axis.
  int dimension;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    Site site;
    auto rest = static_cast<Row>(item);
    VOXACT_UNROLL
    for (int lane = kLanes - 1; lane >= 0; --lane) {
      if (lane > dimension) continue;
      site[lane] = rest % shape[lane];
      rest /= shape[lane];
    }
    staging.keep(item, site);
  }
};

/// Tells each row's cell about it. One item per row.
struct MarkCells {
  SiteSetView sites;
  RowList first_rows;
  int dimension;
  Site origin;
  Site spacing;
  Site shape;
  Site pitch;  ///< How far apart neighbouring cells are in `marks`.
  Row* marks;  ///< By cell: one more than its row. Starts as zeros.
  FirstBroken* outside;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    if (row >= *sites.count) return;
    const Site site = sites[row];
    std::int64_t cell = 0;
    bool inside = true;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane > dimension) continue;
      const std::int64_t distance = std::int64_t{site[lane]} - origin[lane];
      const std::int64_t index = distance / spacing[lane];
      inside &= distance >= 0 && index < shape[lane] && index * spacing[lane] == distance;
      cell += inside ? index * pitch[lane] : 0;
    }
    if (!inside) return outside->report(row);
    if (first_rows[row] == row) marks[cell] = static_cast<Row>(row + 1);
  }
};

/// Rows of features, and a grid whose elements lie as [outer cells][channels][inner cells].
struct CellCopy {
  const Row* marks;
  Row rows;  ///< That `features` has. No mark is followed past them.
  Packed features;
  Packed grid;
  Row inner;
  bool fills;  ///< Whether the grid is written, or read.

  [[nodiscard]] VOXACT_HD Row row_at(std::int64_t cell) const {
    const Row mark = marks[cell];
    return mark > 0 && mark <= rows ? mark - 1 : kNoRow;
  }
};

/// For many inner cells, in a grid with no gaps. An item is a cell and a plane is a pack of its
/// channels, so neighbouring threads touch neighbouring elements of the grid.
template <class E>
struct CopyAcrossCells {
  CellCopy copy;

  VOXACT_HD void operator()(std::int64_t item, int plane) const {
    constexpr int kWidth = Values<E>::kWidth;
    const auto cell = static_cast<Row>(item);
    const Row row = copy.row_at(cell);
    const std::int64_t outer = cell / copy.inner;
    const int first = plane * kWidth;
    const int lanes = copy.features.columns - first;
    E* const elements = static_cast<E*>(copy.grid.matrix.data) +
                        (outer * copy.features.columns + first) * copy.inner + cell % copy.inner;
    if (copy.fills) {
      const Pack pack = row == kNoRow ? Pack{} : copy.features.load<E>(row, plane);
      const auto values = reinterpret_bits<std::array<E, kWidth>>(pack);
      VOXACT_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) {
        if (lane < lanes) elements[std::int64_t{lane} * copy.inner] = values[lane];
      }
    } else if (row != kNoRow) {
      using Number = typename Values<E>::Number;
      copy.features.store<E>(
          row, plane, Values<E>::each([&](int lane) {
            return lane < lanes ? static_cast<Number>(elements[std::int64_t{lane} * copy.inner])
                                : Number{0};
          }));
    }
  }
};

/// For any other grid. An item is a pack of a row of its matrix.
template <class E>
struct CopyAlongCells {
  CellCopy copy;
  int packs;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    constexpr int kWidth = Values<E>::kWidth;
    const auto [line, pack] = PackOfRow(item, packs);
    const int channels = copy.features.columns;
    const std::int64_t element = line * copy.grid.columns + std::int64_t{pack} * kWidth;
    const std::int64_t run = element / copy.inner;
    std::int64_t outer = run / channels;
    auto channel = static_cast<int>(run - outer * channels);
    auto inner = static_cast<Row>(element - run * copy.inner);
    Values<E> values = Values<E>::of(copy.fills ? Pack{} : copy.grid.load<E>(line, pack));
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      if (pack * kWidth + lane >= copy.grid.columns) break;
      if (const Row row = copy.row_at(outer * copy.inner + inner); row != kNoRow) {
        E& feature = copy.features.matrix.at<E>(row, channel);
        if (copy.fills) {
          values[lane] = static_cast<typename Values<E>::Number>(feature);
        } else {
          feature = E(values[lane]);
        }
      }
      if (++inner < copy.inner) continue;
      inner = 0;
      if (++channel < channels) continue;
      channel = 0;
      ++outer;
    }
    if (copy.fills) copy.grid.store<E>(line, pack, values);
  }
};

/// On one axis, a cell of the result takes from a cell of the source.
struct Tap {
  int to;
  int from;
  double weight;
};

/// A link for each sample and each choice of one tap on every axis.
struct LinkTaps {
  const Tap* taps;  ///< Axis after axis.
  Site counts;      ///< Of each axis's taps.
  Site source_shape;
  Site target_shape;
  int dimension;
  int all_taps;
  Row* sources;
  Row* targets;
  double* weights;  ///< Null if all are 1.

  VOXACT_HD void operator()(std::int64_t link, int /*plane*/) const {
    auto rest = static_cast<Row>(link);
    Row source = 0;
    Row target = 0;
    Row source_pitch = 1;
    Row target_pitch = 1;
    double weight = 1;
    int first = all_taps;
    VOXACT_UNROLL
    for (int lane = kLanes - 1; lane > 0; --lane) {
      if (lane > dimension) continue;
      first -= counts[lane];
      const Tap tap = taps[first + rest % counts[lane]];
      rest /= counts[lane];
      source += tap.from * source_pitch;
      target += tap.to * target_pitch;
      weight *= tap.weight;
      source_pitch *= source_shape[lane];
      target_pitch *= target_shape[lane];
    }
    sources[link] = source + rest * source_pitch;
    targets[link] = target + rest * target_pitch;
    if (weights != nullptr) weights[link] = weight;
  }
};

}  // namespace voxact::detail
