#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "voxact/kernel_map.h"

namespace voxact {

enum class FaultKind : std::uint8_t {
  kWrongShape,        ///< Too few or too many offsets or rows.
  kInputOutOfRange,   ///< An input row is too large, or below -1.
  kOutputOutOfRange,  ///< A pair's output row does not exist. `row` is its place in the list.
  kOtherSample,       ///< A pair joins two batch indices.
  kWrongNeighbour,    ///< A pair's coordinates do not differ by its offset.
  kRepeatedPair,      ///< A pair is listed more than once.
  kMissingPair,       ///< Input row `value` is this row's neighbour, and the map does not say so.
  kBrokenLayout,      ///< The engine's own row order, masks or hash table are inconsistent.
  kOutOfBounds,       ///< A pair has a row outside the shape's bounds.
};

/// The first fault of one kind, by offset and then by place, and how many there are.
struct Fault {
  FaultKind kind;
  std::int64_t count;
  /// The offset's index and the output row; -1 where one does not apply.
  std::int64_t offset;
  std::int64_t row;
  /// The offending number, and the count that it is measured against.
  std::int64_t value;
  std::int64_t bound;
  std::string message;
};

struct VOXACT_API Report {
  /// One for each kind that was found, in the order of FaultKind.
  std::vector<Fault> faults;
  /// Present when there is no fault.
  std::optional<VerifiedMap> map;
  /// The verdict in words: the map's name, then what was checked or each fault.
  std::string summary;

  /// The map, or VerificationError with the summary.
  [[nodiscard]] VerifiedMap value() const;
};

/// The pairs of one offset: two int32 or int64 vectors of equal length.
struct PairList {
  ConstTensorView inputs;
  ConstTensorView outputs;
};

/// Verifies, at the full level, a `table` [volume, output rows] of input rows or -1 that came from
/// elsewhere. The result owns a copy, so later writes to `table` reach no kernel. Waits.
VOXACT_API Report verify_table(const ConstTensorView& table, const CoordinateMap& input,
                               const CoordinateMap& output, const KernelShape& shape,
                               const Context& context);

/// The same for one pair list per offset.
VOXACT_API Report verify_pairs(std::span<const PairList> pairs, const CoordinateMap& input,
                               const CoordinateMap& output, const KernelShape& shape,
                               const Context& context);

}  // namespace voxact
