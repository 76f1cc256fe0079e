#pragma once

#include <cstdint>

#include "core/portable.h"

namespace voxact::detail {

/// Raises an alarm unless two counts are equal. One item.
struct CompareCounts {
  const Row* first;
  const Row* second;  ///< Null: it is `bound`.
  Row bound;
  Word64* alarm;

  VOXACT_HD void operator()(std::int64_t /*item*/, int /*plane*/) const {
    *alarm = *first != (second != nullptr ? *second : bound) ? 1 : 0;
  }
};

}  // namespace voxact::detail
