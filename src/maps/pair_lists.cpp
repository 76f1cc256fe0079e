#include "maps/pair_lists.h"

#include <algorithm>

#include "core/capture.h"
#include "maps/pair_list_steps.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {
namespace {

[[noreturn]] void refuse_size() {
  throw InvalidArgument(text("weight_gradient: a map has more than the limit of ", kMaxRows,
                             " pairs; use a smaller batch"));
}

std::int64_t runs_of(const PairLists::Source& source) {
  return ceil_div(source.output_rows, PairNumbers::kRunRows);
}

/// Numbers a map's pairs, and adds up those of each offset in `totals`.
struct Numbering {
  Numbering(const PairLists::Source& source, Word64* present, Word64* totals, Backend& backend)
      : ends(backend.allocate<Row>(runs_of(source) * source.map.volume)),
        numbers{present, ends.data(), runs_of(source)} {
    backend.run(MarkPresent{source.map, numbers}, source.map.positions);
    backend.run(CountRunPairs{numbers, totals}, ceil_div(numbers.runs, CountRunPairs::kRuns),
                source.map.volume);
  }

  Buffer<Row> ends;
  PairNumbers numbers;
};

}  // namespace

PairLists::PairLists(std::span<const Word64> pairs_by_offset)
    : starts_{0}, volume_(static_cast<Row>(pairs_by_offset.size())) {
  for (const Word64 total : pairs_by_offset) {
    if (starts_.back() + total > kMaxRows) refuse_size();
    longest_ = std::max(longest_, static_cast<Row>(total));
    starts_.push_back(starts_.back() + static_cast<Row>(total));
  }
}

std::vector<PairLists> PairLists::build(std::span<const Source> sources, Backend& backend) {
  // The maps share what has to be cleared or uploaded, which saves launches.
  std::vector<std::int64_t> first_total{0};
  std::vector<std::int64_t> first_run{0};
  for (const Source& source : sources) {
    const std::int64_t runs = runs_of(source) * source.map.volume;
    if (runs > kMaxRows) refuse_size();
    first_total.push_back(first_total.back() + source.map.volume);
    first_run.push_back(first_run.back() + runs);
  }
  const auto totals = backend.allocate_zeros<Word64>(first_total.back());
  const auto present = backend.allocate_zeros<Word64>(first_run.back());
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  std::vector<Numbering> numberings;
  numberings.reserve(sources.size());
  for (std::size_t at = 0; at < sources.size(); ++at) {
    numberings.emplace_back(sources[at], present.data() + first_run[at],
                            totals.data() + first_total[at], backend);
  }

  const std::vector<Word64> counted = backend.fetch_all(totals);
  std::vector<PairLists> built;
  std::vector<Row> starts;
  for (std::size_t at = 0; at < sources.size(); ++at) {
    PairLists lists(
        std::span<const Word64>(counted).subspan(first_total[at], sources[at].map.volume));
    lists.first_start_ = std::ssize(starts);
    starts.insert(starts.end(), lists.starts_.begin(), lists.starts_.end());
    built.push_back(std::move(lists));
  }
  const Buffer<Row> device_starts = backend.to_device(starts);
  for (std::size_t at = 0; at < sources.size(); ++at) {
    const VerifiedLayout& map = sources[at].map;
    const Numbering& numbering = numberings[at];
    PairLists& lists = built[at];
    const Row pairs = lists.starts_.back();
    lists.device_starts_ = device_starts;
    lists.pairs_ = backend.allocate<Pair>(pairs);
    backend.inclusive_scan(numbering.ends.data(), static_cast<Row>(numbering.ends.size()));
    backend.run(WritePairs{map, numbering.numbers, lists.pairs_.data(), pairs}, map.positions);
    backend.run(CheckListedPairs{map, lists.on_device(), pairs, broken.data()}, pairs);
    lists.fence_ = backend.fence();
  }
  require_intact(broken.data(), "a map's pair list", backend);
  return built;
}

PairLists PairLists::capture(const Source& source, Row room, Backend& backend) {
  const VerifiedLayout& map = source.map;
  const std::int64_t runs = runs_of(source) * map.volume;
  if (runs > kMaxRows) refuse_size();
  // One launch clears the alarm, the totals and the marks.
  const auto zeros = backend.allocate_zeros<Word64>(1 + map.volume + runs);
  auto* const broken = reinterpret_cast<FirstBroken*>(zeros.data());
  Word64* const totals = zeros.data() + 1;
  const Numbering numbering(source, totals + map.volume, totals, backend);

  PairLists lists;
  lists.volume_ = map.volume;
  lists.longest_ = std::min(room, source.output_rows);
  lists.device_starts_ = backend.allocate<Row>(map.volume + 1);
  lists.pairs_ = backend.allocate<Pair>(room);
  Row* const starts = lists.device_starts_.data();
  backend.run(StartOffsets{totals, map.volume, room, starts, broken}, 1);
  backend.inclusive_scan(numbering.ends.data(), static_cast<Row>(runs));
  backend.run(WritePairs{map, numbering.numbers, lists.pairs_.data(), room}, map.positions);
  // Most of the room is empty, so an item for each place would mostly start idle threads.
  const Row items = std::min(room, std::max(source.output_rows, 1 << 16));
  backend.run(CheckListedPairs{map, lists.on_device(), items, broken}, items);
  backend.run(SealPairs{broken, starts}, map.volume + 1);
  backend.capture()->watch(&broken->complement);
  lists.fence_ = backend.fence();
  return lists;
}

}  // namespace voxact::detail
