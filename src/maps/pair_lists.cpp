#include "maps/pair_lists.h"

#include <algorithm>

#include "core/step.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {

PairLists::PairLists(const VerifiedLayout& map, Row output_rows, Backend& backend) {
  const Row positions = round_up(output_rows, kTileRows);
  const std::int64_t groups = positions / kGroupRows;
  const auto present = backend.allocate<Word64>(groups * map.volume);
  const auto ends = backend.allocate<Row>(present.size());
  const auto totals = backend.allocate_zeros<Word64>(map.volume);
  const PairNumbers numbers{present.data(), ends.data(), groups, map.volume};
  backend.run(FindPresent{map, present.data()}, groups, map.volume);
  backend.run(CountGroupPairs{numbers, totals.data()}, groups, map.volume);
  for (const Word64 total : backend.fetch_all(totals)) {
    if (starts_.back() + total > kMaxRows || ends.size() > kMaxRows) {
      throw InvalidArgument(text("weight_gradient: the map has more than the limit of ", kMaxRows,
                                 " pairs; use a smaller batch"));
    }
    longest_ = std::max(longest_, static_cast<Row>(total));
    starts_.push_back(starts_.back() + static_cast<Row>(total));
  }

  device_starts_ = backend.to_device(starts_);
  pairs_ = backend.allocate<Pair>(starts_.back());
  backend.inclusive_scan(ends.data(), static_cast<Row>(ends.size()));
  backend.run(WritePairs{map, numbers, pairs_.data(), starts_.back()}, positions);
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  backend.run(CheckListedPairs{map, over(device_starts_.data()), output_rows, broken.data()},
              starts_.back());
  require_intact(broken.data(), "a map's pair list", backend);
  fence_ = backend.fence();
}

}  // namespace voxact::detail
