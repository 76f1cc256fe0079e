#pragma once

#include <cstdint>

#include "core/portable.h"

namespace voxact::detail {

/// The first of `count` ascending values that is not below `value`, or `count`.
template <class T>
VOXACT_HD Row first_not_below(const T* values, Row count, T value) {
  Row low = 0;
  for (Row high = count; low < high;) {
    const Row middle = low + (high - low) / 2;
    if (values[middle] < value) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// Cuts a list's places into consecutive runs, some of which may be empty.
struct Segments {
  const Row* starts;  ///< [count + 1]. Null: each has `longest` places.
  Row count;
  Row places;
  Row longest;
  /// Where `longest` is only a bound: the length itself, on the device.
  const Word64* found_longest = nullptr;

  static Segments uniform(Row count, Row length) {
    return {nullptr, count, count * length, length};
  }

  [[nodiscard]] VOXACT_HD Row begin(Row segment) const {
    return starts != nullptr ? starts[segment] : segment * longest;
  }
  [[nodiscard]] VOXACT_HD Row end(Row segment) const { return begin(segment + 1); }
  [[nodiscard]] VOXACT_HD Row length(Row segment) const { return end(segment) - begin(segment); }
  [[nodiscard]] VOXACT_HD Row containing(Row place) const {
    return starts != nullptr ? first_not_below(starts, count, place + 1) - 1 : place / longest;
  }
};

/// A list of rows. Null stands for 0, 1, 2, ...
struct RowList {
  const Row* rows = nullptr;

  VOXACT_HD Row operator[](std::int64_t place) const {
    return rows != nullptr ? rows[place] : static_cast<Row>(place);
  }
};

}  // namespace voxact::detail
