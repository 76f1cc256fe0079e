#include "runtime/tiling/placement.h"

#include "io/file.h"

namespace voxact::detail {

void Placement::move(std::span<double> records, RecordLayout layout) const {
  for (int axis = 0; axis < layout.axes; ++axis) {
    if (origin[axis] == 0) continue;
    for (std::size_t at = RecordLayout::kPosition + axis; at < records.size();
         at += layout.width()) {
      const double next = std::floor(records[at]) - origin[axis] + 1;
      records[at] -= origin[axis];
      // The difference is rounded, which must not carry a point into the next voxel.
      if (records[at] >= next) records[at] = std::nextafter(next, next - 1);
    }
  }
}

Placement place(const Box& extent, const Reach& reach) {
  constexpr double kFar = 0x1p30;  // Leaves room in int32 for the rows that layers generate.
  Placement placement{.extent = extent};
  if (extent.is_empty()) return placement;
  for (int axis = 0; axis < extent.axes; ++axis) {
    const double least = extent.low[axis];
    const double most = extent.high[axis] - 1;
    const auto period = static_cast<double>(reach.axes[axis].alignment);
    const auto fail = [&](const auto&... cause) {
      refuse("along ", "xyzt"[axis], " its voxels run from ", least, " to ", most, cause...);
    };
    if (least <= -0x1p52 || most >= 0x1p52)
      fail(", where float64 cannot tell them apart; drop stray points or use larger voxels");
    double& origin = placement.origin[axis];
    if (const std::optional<std::int64_t> declared = reach.axes[axis].size) {
      const auto size = static_cast<double>(*declared);
      if (least < 0 || most >= size) origin = floor_to(least, period);
      if (most - origin >= size) {
        if (!reach.obstacle.empty()) {
          fail(", which is wider than the model's spatial size of ", size,
               ", and the model cannot take a wider scene because ", reach.obstacle,
               " has no finite reach; crop the cloud, or export the model with a larger size");
        }
        // The scene then lies where it would for a model that was exported with a huge size.
        placement.wide_axes.push_back(axis);
        if (least >= 0 && most < kFar) origin = 0;
      }
    } else if (least <= -kFar || most >= kFar) {
      origin = floor_to((least + most) / 2, period);
    }
    placement.extent.low[axis] = least - origin;
    placement.extent.high[axis] = most - origin + 1;
    if (least - origin < -2 * kFar || most - origin >= 2 * kFar)
      fail(", which is more than int32 can count; drop stray points or use larger voxels");
  }
  return placement;
}

}  // namespace voxact::detail
