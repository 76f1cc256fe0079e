// The steps that move whole rows of features, or make features from coordinates.
#pragma once

#include <cstdint>

#include "core/packs.h"
#include "maps/group_steps.h"
#include "maps/link_steps.h"

namespace voxact::detail {

/// Copies to each row the one that it is linked from, or zeros for the spare one. One item per
/// pack.
template <class E>
struct TakeRows {
  LinkSide sources;
  ConstPacked from;
  Packed to;
  int packs;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const PackOfRow at(item, packs);
    const Row source = sources.row_of[at.row];
    const Pack pack = source < sources.rows - 1 ? from.load<E>(source, at.pack) : Pack{};
    to.store(at.row, at.pack, Values<E>::of(pack));
  }
};

/// Copies the rows that exist to any dtype, and writes zeros past them. One item per element.
struct CopyCounted {
  PaddedRows from;
  Matrix to;
  int columns;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const PackOfRow at(item, columns);
    to.store(at.row, at.pack,
             from.has(at.row) ? from.coordinates.load<double>(at.row, at.pack) : 0);
  }
};

/// Gives each row the number of its batch index. The last number serves every other index. One item
/// per row.
struct FillByBatch {
  PaddedRows rows;
  const double* numbers;
  int last;
  Matrix to;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    const double batch = rows.has(row) ? rows.coordinates.load<double>(row) : last;
    to.store(row, 0, numbers[batch >= 0 && batch < last ? static_cast<int>(batch) : last]);
  }
};

}  // namespace voxact::detail
