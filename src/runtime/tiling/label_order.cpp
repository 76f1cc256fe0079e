#include "runtime/tiling/label_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/portable.h"

namespace voxact::detail {

LabelOrder::LabelOrder(std::int64_t points, const Budget& budget, Spill& spill)
    : points_(points),
      // Large blocks mean few buffers. With no tile running, one may take an eighth of the memory.
      block_points_(std::clamp<std::int64_t>(budget.host / 32, 1 << 15, 1 << 24)),
      blocks_(ceil_div(points, block_points_), {{spill, 2}}),
      most_pending_(std::bit_floor(static_cast<std::size_t>(std::clamp<std::int64_t>(
          budget.host / 256 / (1 + std::ssize(blocks_)), 1 << 12, budget.buffer / 8)))) {}

void LabelOrder::add(std::span<const std::int64_t> points, std::span<const std::int32_t> labels) {
  for (std::size_t at = 0; at < points.size(); ++at) {
    Block& block = blocks_[points[at] / block_points_];
    block.pending.push_back(static_cast<double>(points[at] % block_points_));
    block.pending.push_back(labels[at]);
    if (block.pending.size() < most_pending_) continue;
    block.stored.append(block.pending);
    block.pending.clear();
  }
}

std::vector<std::int32_t> LabelOrder::take() {
  const std::int64_t first = static_cast<std::int64_t>(next_) * block_points_;
  std::vector<std::int32_t> labels(std::min(block_points_, points_ - first), -1);
  const auto fill = [&](std::span<const double> pairs) {
    for (std::size_t at = 0; at < pairs.size(); at += 2)
      labels[static_cast<std::size_t>(pairs[at])] = static_cast<std::int32_t>(pairs[at + 1]);
  };
  Block& block = blocks_[next_++];
  block.stored.drain(fill);
  fill(std::exchange(block.pending, {}));
  return labels;
}

}  // namespace voxact::detail
