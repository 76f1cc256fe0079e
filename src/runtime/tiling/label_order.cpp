#include "runtime/tiling/label_order.h"

#include <algorithm>

#include "core/portable.h"

namespace voxact::detail {

LabelOrder::LabelOrder(std::int64_t points, const Budget& budget, Spill& spill)
    : points_(points),
      // Large blocks mean few parts. With no tile running, one may take an eighth of the memory.
      block_points_(std::clamp<std::int64_t>(budget.host / 32, 1 << 14, 1 << 24)),
      blocks_(ceil_div(points, block_points_), {spill, 2}) {}

void LabelOrder::add(std::span<const std::int64_t> points, std::span<const std::int32_t> labels) {
  std::vector<double> pairs;
  for (std::size_t at = 0; at < points.size();) {
    const std::int64_t block = points[at] / block_points_;
    const std::int64_t first = block * block_points_;
    pairs.clear();
    for (; at < points.size() && points[at] >= first && points[at] < first + block_points_; ++at) {
      pairs.push_back(static_cast<double>(points[at] - first));
      pairs.push_back(labels[at]);
    }
    blocks_[block].append(pairs);
  }
}

std::vector<std::int32_t> LabelOrder::take() {
  const std::int64_t first = static_cast<std::int64_t>(next_) * block_points_;
  std::vector<std::int32_t> labels(std::min(block_points_, points_ - first), -1);
  blocks_[next_++].drain([&](std::span<const double> pairs) {
    for (std::size_t at = 0; at < pairs.size(); at += 2)
      labels[static_cast<std::size_t>(pairs[at])] = static_cast<std::int32_t>(pairs[at + 1]);
  });
  return labels;
}

}  // namespace voxact::detail
