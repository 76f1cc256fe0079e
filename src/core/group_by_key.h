#pragma once

#include <bit>
#include <cstdint>

#include "core/backend.h"

namespace voxact::detail {

struct Grouping {
  Buffer<std::uint32_t> keys;  ///< Ascending.
  Buffer<Row> items;           ///< Where each key was. Equal keys keep their order.
};

/// The bits that keys below `bound` need.
inline int key_bits(Row bound) {
  return bound > 1 ? static_cast<int>(std::bit_width(static_cast<unsigned>(bound - 1))) : 0;
}

/// Groups the first `*count` of `capacity` keys (all of them if `count` is null) by stable counting
/// passes over their low `bits`. This is the engine's only way to put things in order.
Grouping group_by_key(const std::uint32_t* keys, Row capacity, const Row* count, int bits,
                      Backend& backend);

/// The items alone. `keying`, if given, has yet to write the keys.
Buffer<Row> rank_by_key(const std::uint32_t* keys, Row capacity, const Row* count, int bits,
                        Backend& backend, const KeyRows* keying = nullptr);

}  // namespace voxact::detail
