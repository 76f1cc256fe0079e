#include "maps/pair_lists.h"

#include <algorithm>

#include "core/capture.h"
#include "maps/allocate_together.h"
#include "maps/pair_list_steps.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {
namespace {

[[noreturn]] void refuse_size() {
  throw InvalidArgument(text("weight_gradient: a map has more than the limit of ", kMaxRows,
                             " pairs; use a smaller batch"));
}

/// Numbers a map's pairs, and writes where each offset's start.
class Numbering {
 public:
  Numbering(const PairLists::Source& source, Row room, Row* starts, FirstBroken* broken,
            Backend& backend)
      : source_(source), runs_(ceil_div(source.output_rows, PairNumbers::kRunRows)) {
    const VerifiedLayout& map = source.map;
    const std::int64_t places = runs_ * map.volume;
    if (places > kMaxRows) refuse_size();
    allocate_together(backend, part(masks_, runs_ * PairNumbers::kRunRows * map.words),
                      part(present_, places), part(ends_, places));
    backend.run(MaskRows{map, numbers()}, map.positions, map.words);
    backend.run(CountRunPairs{numbers(), map.live_rows, map.volume}, places);
    backend.inclusive_scan(ends_.data(), static_cast<Row>(places));
    backend.run(StartOffsets{numbers(), room, starts, broken}, map.volume + 1);
  }

  /// Writes the pairs of `lists`, which lie in `pairs`, and checks them.
  void list(const PairsByOffset& lists, Pair* pairs, FirstBroken* broken, Backend& backend) const {
    const auto& [map, rows] = source_;
    const Row room = lists.offsets.places;
    backend.run(WritePairs{map, numbers(), pairs, room}, rows,
                ceil_div(map.volume, PairNumbers::kBatch));
    // Most of a capture's room is empty, and an item for each place would start idle threads.
    const Row items = lists.counted ? room : std::min(room, std::max(rows, 1 << 16));
    backend.run(CheckListedPairs{map, lists, items, broken}, items);
  }

 private:
  [[nodiscard]] PairNumbers numbers() const {
    return {masks_.data(), present_.data(), ends_.data(), runs_};
  }

  PairLists::Source source_;
  std::int64_t runs_;
  Buffer<std::uint32_t> masks_;
  Buffer<Word64> present_;
  Buffer<Row> ends_;
};

}  // namespace

std::vector<PairLists> PairLists::build(std::span<const Source> sources, Backend& backend) {
  // The maps share what has to be cleared or fetched, which saves launches and waits.
  std::vector<PairLists> built;
  std::int64_t all_starts = 0;
  for (const Source& source : sources) {
    built.push_back(PairLists(source.map.volume));
    built.back().first_start_ = all_starts;
    all_starts += source.map.volume + 1;
  }
  const auto device_starts = backend.allocate<Row>(all_starts);
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  std::vector<Numbering> numberings;
  numberings.reserve(sources.size());
  for (std::size_t at = 0; at < sources.size(); ++at) {
    numberings.emplace_back(sources[at], Row{kMaxRows + 1},
                            device_starts.data() + built[at].first_start_, broken.data(), backend);
  }

  const std::vector<Row> starts = backend.fetch_all(device_starts);
  if (std::ranges::max(starts) > kMaxRows) refuse_size();
  for (std::size_t at = 0; at < sources.size(); ++at) {
    PairLists& lists = built[at];
    const auto first = starts.begin() + lists.first_start_;
    lists.starts_.assign(first, first + lists.volume_ + 1);
    for (Row offset = 0; offset < lists.volume_; ++offset)
      lists.longest_ = std::max(lists.longest_, first[offset + 1] - first[offset]);
    lists.device_starts_ = device_starts;
    lists.pairs_ = backend.allocate<Pair>(lists.starts_.back());
    numberings[at].list(lists.on_device(), lists.pairs_.data(), broken.data(), backend);
    lists.fence_ = backend.fence();
  }
  require_intact(broken.data(), "a map's pair list", backend);
  return built;
}

PairLists PairLists::capture(const Source& source, Row room, Backend& backend) {
  PairLists lists(source.map.volume);
  lists.longest_ = std::min(room, source.output_rows);
  lists.device_starts_ = backend.allocate<Row>(lists.volume_ + 1);
  lists.pairs_ = backend.allocate<Pair>(room);
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  Numbering(source, room, lists.device_starts_.data(), broken.data(), backend)
      .list(lists.on_device(), lists.pairs_.data(), broken.data(), backend);
  backend.run(SealPairs{broken.data(), lists.device_starts_.data()}, lists.volume_ + 1);
  backend.capture()->watch(&broken.data()->complement);
  lists.fence_ = backend.fence();
  return lists;
}

}  // namespace voxact::detail
