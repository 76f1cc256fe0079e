#include "runtime/pair_counts.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/capture.h"
#include "maps/checked_map.h"
#include "runtime/run.h"

namespace voxact::detail {

PairCounts::PairCounts(Run& run) {
  Backend& backend = run.backend();
  const Capture::Branch branch(backend);
  std::vector<const CheckedMap*> maps;
  for (const int index : run.graph().counted) {
    if (!run.node(index).is("conv")) continue;
    const CheckedMap* const map = &CheckedMap::of(run.maps().windows(index, run));
    if (map->layout(backend).identity) continue;
    tally_of_[index] = static_cast<int>(std::ranges::find(maps, map) - maps.begin());
    if (tally_of_[index] == std::ssize(maps)) maps.push_back(map);
  }
  tallies_ = backend.allocate_zeros<TallyPairs::Tally>(std::ssize(maps));
  // The maps' own verdicts reach the host by their alarms.
  const auto no_verdict = backend.allocate_zeros<Verdict>(1);
  for (std::size_t at = 0; at < maps.size(); ++at) {
    const VerifiedLayout layout = maps[at]->layout(backend);
    backend.run(TallyPairs{layout, no_verdict.data(), tallies_.data() + at},
                std::max(1, layout.positions / kGroupRows), maps[at]->volume());
  }
}

std::map<int, std::int64_t> PairCounts::fetch(Capture* capture, Backend& backend) const {
  const std::vector<TallyPairs::Tally> tallies =
      capture != nullptr ? capture->fetch_early(tallies_, backend) : backend.fetch_all(tallies_);
  std::map<int, std::int64_t> pairs;
  for (const auto& [node, at] : tally_of_) {
    pairs[node] =
        static_cast<std::int64_t>(std::reduce(tallies[at].pairs.begin(), tallies[at].pairs.end()));
  }
  return pairs;
}

}  // namespace voxact::detail
