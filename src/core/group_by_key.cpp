#include "core/group_by_key.h"

namespace voxact::detail {

Grouping group_by_key(const std::uint32_t* keys, Row capacity, const Row* count, int bits,
                      Backend& backend) {
  Grouping grouped;
  if (capacity == 0) return grouped;
  for (int shift = 0; shift == 0 || shift < bits; shift += kDigitBits) {
    const Grouping next{backend.allocate<std::uint32_t>(capacity), backend.allocate<Row>(capacity)};
    backend.counting_pass({.keys = shift == 0 ? keys : grouped.keys.data(),
                           .values = grouped.items.data(),
                           .keys_out = next.keys.data(),
                           .values_out = next.items.data(),
                           .count = count,
                           .capacity = capacity,
                           .shift = shift});
    grouped = next;
  }
  return grouped;
}

}  // namespace voxact::detail
