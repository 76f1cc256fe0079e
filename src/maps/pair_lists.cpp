#include "maps/pair_lists.h"

#include <algorithm>

#include "core/step.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {
namespace {

[[noreturn]] void refuse_size() {
  throw InvalidArgument(text("weight_gradient: a map has more than the limit of ", kMaxRows,
                             " pairs; use a smaller batch"));
}

/// Numbers a map's pairs, and adds up those of each offset in `totals`.
struct Numbering {
  Numbering(const PairLists::Source& source, Word64* totals, Backend& backend)
      : runs(ceil_div(source.output_rows, PairNumbers::kRunRows)),
        present(backend.allocate_zeros<Word64>(runs * source.map.volume)),
        ends(backend.allocate<Row>(present.size())),
        numbers{present.data(), ends.data(), runs} {
    if (ends.size() > kMaxRows) refuse_size();
    backend.run(MarkPresent{source.map, numbers}, source.map.positions);
    backend.run(CountRunPairs{numbers, totals}, ceil_div(runs, CountRunPairs::kRuns),
                source.map.volume);
  }

  std::int64_t runs;
  Buffer<Word64> present;
  Buffer<Row> ends;
  PairNumbers numbers;
};

}  // namespace

PairLists::PairLists(std::span<const Word64> pairs_by_offset) {
  for (const Word64 total : pairs_by_offset) {
    if (starts_.back() + total > kMaxRows) refuse_size();
    longest_ = std::max(longest_, static_cast<Row>(total));
    starts_.push_back(starts_.back() + static_cast<Row>(total));
  }
}

std::vector<PairLists> PairLists::build(std::span<const Source> sources, Backend& backend) {
  std::vector<std::int64_t> first_total{0};
  for (const Source& source : sources)
    first_total.push_back(first_total.back() + source.map.volume);
  const auto totals = backend.allocate_zeros<Word64>(first_total.back());
  std::vector<Numbering> numberings;
  numberings.reserve(sources.size());
  for (std::size_t at = 0; at < sources.size(); ++at) {
    numberings.emplace_back(sources[at], totals.data() + first_total[at], backend);
  }

  const std::vector<Word64> counted = backend.fetch_all(totals);
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  std::vector<PairLists> built;
  for (std::size_t at = 0; at < sources.size(); ++at) {
    const auto& [map, output_rows] = sources[at];
    const Numbering& numbering = numberings[at];
    PairLists lists(std::span<const Word64>(counted).subspan(first_total[at], map.volume));
    const Row pairs = lists.starts_.back();
    lists.device_starts_ = backend.to_device(lists.starts_);
    lists.pairs_ = backend.allocate<Pair>(pairs);
    backend.inclusive_scan(numbering.ends.data(), static_cast<Row>(numbering.ends.size()));
    backend.run(WritePairs{map, numbering.numbers, lists.pairs_.data(), pairs}, map.positions);
    backend.run(
        CheckListedPairs{map, lists.over(lists.device_starts_.data()), output_rows, broken.data()},
        pairs);
    lists.fence_ = backend.fence();
    built.push_back(std::move(lists));
  }
  require_intact(broken.data(), "a map's pair list", backend);
  return built;
}

}  // namespace voxact::detail
