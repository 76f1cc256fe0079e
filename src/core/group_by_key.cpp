#include "core/group_by_key.h"

#include <utility>

namespace voxact::detail {
namespace {

Grouping run_passes(CountingPass pass, int bits, bool keeps_keys, Backend& backend,
                    const KeyRows* keying = nullptr) {
  Grouping grouped;
  Grouping spare;
  if (pass.capacity == 0) return grouped;
  for (; pass.shift == 0 || pass.shift < bits; pass.shift += kDigitBits) {
    const bool moves_keys = keeps_keys || pass.shift + kDigitBits < bits;
    if (spare.items.data() == nullptr) {
      spare = {backend.allocate<std::uint32_t>(moves_keys ? pass.capacity : 0),
               backend.allocate<Row>(pass.capacity)};
    }
    pass.keys_out = moves_keys ? spare.keys.data() : nullptr;
    pass.values_out = spare.items.data();
    if (keying != nullptr && pass.shift == 0) {
      backend.keyed_counting_pass(*keying, pass);
    } else {
      backend.counting_pass(pass);
    }
    std::swap(grouped, spare);
    pass.keys = pass.keys_out;
    pass.values = pass.values_out;
  }
  return grouped;
}

}  // namespace

Grouping group_by_key(const std::uint32_t* keys, Row capacity, const Row* count, int bits,
                      Backend& backend) {
  return run_passes({.keys = keys, .count = count, .capacity = capacity}, bits, true, backend);
}

Buffer<Row> rank_by_key(const std::uint32_t* keys, Row capacity, const Row* count, int bits,
                        Backend& backend, const KeyRows* keying) {
  return run_passes({.keys = keys, .count = count, .capacity = capacity}, bits, false, backend,
                    keying)
      .items;
}

}  // namespace voxact::detail
