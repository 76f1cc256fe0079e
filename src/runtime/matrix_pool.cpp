#include "runtime/matrix_pool.h"

namespace voxact::detail {

std::byte* MatrixPool::take(std::int64_t bytes, bool exact, Backend& backend) {
  Buffer<std::byte> block;
  if (const auto found = free_.lower_bound(bytes); found != free_.end()) {
    block = free_.extract(found).mapped();
  } else {
    if (!exact && !free_.empty()) free_.erase(std::prev(free_.end()));
    // With room to spare, a stream of like clouds soon stops growing it. Some passes read rows past
    // the count, though no result depends on them.
    block = backend.allocate_zeros<std::byte>(exact ? bytes : bytes + bytes / 8);
  }
  return taken_.emplace(block.data(), block).first->second.data();
}

void MatrixPool::give_back(const std::byte* memory) {
  if (const auto taken = taken_.extract(memory))
    free_.emplace(taken.mapped().size(), taken.mapped());
}

void MatrixPool::give_back_all() {
  while (!taken_.empty()) give_back(taken_.begin()->first);
}

}  // namespace voxact::detail
