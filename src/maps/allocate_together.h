#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/backend.h"

namespace voxact::detail {

/// A buffer that is yet to get memory for `size` elements.
template <class T>
struct Part {
  Buffer<T>& buffer;
  std::int64_t size;

  /// Each part is aligned as an allocation of its own would be.
  [[nodiscard]] std::int64_t bytes() const {
    return round_up(size * static_cast<std::int64_t>(sizeof(T)), 256);
  }
};

template <class T>
Part<T> part(Buffer<T>& buffer, std::int64_t size) {
  return {buffer, size};
}

/// One allocation for buffers that are freed together. A small map's allocations would otherwise
/// cost the host as much as some of its launches.
template <class... T>
void allocate_together(Backend& backend, const Part<T>&... parts) {
  const auto whole =
      std::make_shared<Buffer<std::byte>>(backend.allocate<std::byte>((parts.bytes() + ...)));
  std::byte* next = whole->data();
  const auto place = [&]<class Element>(const Part<Element>& one) {
    if (one.size > 0) one.buffer = {std::shared_ptr<void>(whole, next), one.size};
    next += one.bytes();
  };
  (place(parts), ...);
}

}  // namespace voxact::detail
