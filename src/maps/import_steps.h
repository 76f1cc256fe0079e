// The steps that read a map from elsewhere. Only pairs that pass their checks are kept.
#pragma once

#include <cstdint>

#include "core/element.h"
#include "maps/verify_steps.h"

namespace voxact::detail {

struct ImportTable {
  MapSides sides;
  ConstMatrix table;
  PairTable pairs;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t row, int offset) const {
    const auto input = table.load<std::int64_t>(offset, row);
    if (input == kNoRow || !check_pair(sides, {offset, row, row, input}, verdict)) return;
    pairs.add_unique(offset, static_cast<Row>(input), static_cast<Row>(row));
  }
};

/// One offset's pair list.
struct ImportPairs {
  MapSides sides;
  int offset;
  ConstMatrix inputs;
  ConstMatrix outputs;
  PairTable pairs;
  Verdict* verdict;

  VOXACT_HD void operator()(std::int64_t place, int /*plane*/) const {
    const auto input = inputs.load<std::int64_t>(place);
    const auto row = outputs.load<std::int64_t>(place);
    if (row < 0 || row >= *sides.output.count) {
      return verdict->report(FaultKind::kOutputOutOfRange, {offset, place, place, row});
    }
    if (!check_pair(sides, {offset, place, row, input}, verdict)) return;
    // Placed by row: which copy of a pair comes second depends on timing.
    if (!pairs.add(offset, static_cast<Row>(input), static_cast<Row>(row))) {
      verdict->report(FaultKind::kRepeatedPair, {offset, row, row, input});
    }
  }
};

}  // namespace voxact::detail
