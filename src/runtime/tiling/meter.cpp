#include "runtime/tiling/meter.h"

#include <sys/mman.h>

#include <algorithm>

#include "core/backend.h"

namespace voxact::detail {

std::shared_ptr<void> map_pages(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw OutOfMemory("out of memory");
  // Where the system allows it, this saves most page faults.
  madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, [bytes](void* held) { munmap(held, bytes); }};
}

Meter::Meter(const Context& context)
    : source_(make_backend(context, "label")->context().allocator),
      maps_pages_(context.allocator == nullptr && context.device == Device::cpu()) {}

std::shared_ptr<void> Meter::allocate(std::size_t bytes, Device device, void* stream) {
  constexpr std::size_t kLarge = 1 << 17;
  const auto size = static_cast<std::int64_t>(bytes);
  if (size > limit_ - *held_) throw OutOfMemory("out of memory");
  std::shared_ptr<void> memory =
      maps_pages_ && bytes >= kLarge ? map_pages(bytes) : source_->allocate(bytes, device, stream);
  peak_ = std::max(peak_, *held_ += size);
  void* const address = memory.get();
  return {address, [memory = std::move(memory), size, held = held_](void*) mutable {
            memory = nullptr;
            *held -= size;
          }};
}

void Meter::set_limit(std::int64_t bytes) {
  limit_ = bytes;
  peak_ = *held_;
}

}  // namespace voxact::detail
