#pragma once

#include <cstdint>

#include "core/backend.h"

namespace voxact::detail {

struct Grouping {
  Buffer<std::uint32_t> keys;  ///< Ascending.
  Buffer<Row> items;           ///< Where each key was. Equal keys keep their order.
};

/// Groups the first `*count` of `capacity` keys (all of them if `count` is null) by stable counting
/// passes over their low `bits`. This is the engine's only way to put things in order.
Grouping group_by_key(const std::uint32_t* keys, Row capacity, const Row* count, int bits,
                      Backend& backend);

}  // namespace voxact::detail
