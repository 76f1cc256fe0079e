// Asks for memory ahead of its use, where the processor cannot guess the address.
#pragma once

#include <cstdint>

namespace voxact::detail {

/// Starts to bring `count` adjacent values into the L2 cache. Always inlined, because GCC takes a
/// function that only prefetches to have no effect, and drops the calls to it.
template <class T>
[[gnu::always_inline]] inline void prefetch(const T* values, std::int64_t count) {
  constexpr std::int64_t kPerLine = 64 / sizeof(T);
  for (std::int64_t at = 0; at < count; at += kPerLine) __builtin_prefetch(values + at, 0, 2);
}

}  // namespace voxact::detail
