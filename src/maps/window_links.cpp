#include "maps/window_links.h"

#include <algorithm>
#include <utility>

#include "core/capture.h"
#include "maps/derived_sites.h"
#include "maps/window_link_steps.h"

namespace voxact::detail {
namespace {

/// The blocks that hold an output, and each one's outputs.
struct Blocks {
  Blocks(const SiteSet& output, const Lattice& lattice, const Bounds& bounds, Backend& backend)
      : sites(staged(output, lattice, bounds, backend),
              {SiteSet::Origin::kPoints, std::vector(output.dimension(), 1)}, backend),
        members(link_candidates(sites, sites.capacity(), backend)) {}

  static Candidates staged(const SiteSet& output, const Lattice& lattice, const Bounds& bounds,
                           Backend& backend) {
    Candidates candidates(output.bound(), output.dimension(), backend);
    backend.run(StageBlocks{candidates.staging(), output.view(backend), lattice, bounds},
                output.bound());
    return candidates;
  }

  SiteSet sites;
  IndexMap members;
};

void require_few_pairs(Word64 count, const Checks& checks) {
  if (count <= kMaxRows) return;
  checks.fail("the windows hold at least ", count, " pairs of rows, but the limit is ", kMaxRows,
              "; use a smaller window or a larger stride");
}

/// A lower bound, at a cost that follows the rows. Waits.
Word64 fetch_sure_pairs(const WindowSides& sides, Row inputs, const SiteSet& output,
                        Backend& backend) {
  Lattice halved = sides.lattice;
  for (int lane = 1; lane < kLanes; ++lane) halved.size[lane] -= halved.size[lane] / 2;
  const Blocks blocks(output, halved, sides.rule.rule.outputs, backend);
  const auto total = backend.allocate_zeros<Word64>(1);
  backend.run(CountSurePairs{sides, halved, blocks.sites.view(backend),
                             CheckedLinks::grouped(blocks.members, backend).targets, total.data()},
              inputs);
  return backend.fetch(total.data());
}

void require_complete(const IndexMap& map, const WindowSides& sides, Backend& backend) {
  const std::int64_t volume = capped_product(sides.lattice.size);
  const bool by_offset = volume <= map.source_rows();
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  backend.run(
      CheckWindowsComplete{sides, CheckedLinks::grouped(map, backend),
                           by_offset ? sides.lattice.place_values(sides.lattice.size) : Site(),
                           by_offset ? static_cast<int>(volume) : 0, broken.data()},
      map.target_rows());
  require_intact(broken.data(), "the list of a window's outputs", backend);
}

}  // namespace

bool pools_along_links(const Window& window, bool outputs_repeat) {
  // Links cost more launches and waits than a small kernel map. With a stride they pay sooner,
  // since most offsets of each fine row then miss the coarse grid.
  const int most_listed = window.changes_grid ? 64 : 128;
  return window.lattice && (outputs_repeat || capped_product(window.lattice->size) > most_listed);
}

IndexMap window_links(const SiteSet& input, const SiteSet& output, const Window& window,
                      const Checks& checks, Backend& backend, Row most_links) {
  Capture* const capture = backend.capture();
  const Row inputs = capture != nullptr ? input.bound() : input.fetch_rows(backend);
  const Row outputs = capture != nullptr ? output.bound() : output.fetch_rows(backend);
  const std::int64_t searches = std::int64_t{inputs} << input.dimension();
  if (searches > kMaxRows) {
    checks.fail("got ", inputs, " rows, but a large window in ", input.dimension(),
                " dimensions takes at most ", kMaxRows >> input.dimension());
  }
  const Lattice lattice = window.lattice.value_or(Lattice{});
  const WindowSides sides{input.view(backend), output.view(backend), lattice,
                          view_of(rule_between(input, output, window.bounds), input, output)};
  // Counting visits each pair, which takes hours where they are far too many.
  if (capture == nullptr &&
      inputs * std::min<std::int64_t>(outputs, capped_product(lattice.size)) > kMaxRows) {
    require_few_pairs(fetch_sure_pairs(sides, inputs, output, backend), checks);
  }
  const Blocks blocks(output, lattice, {}, backend);
  const BlockSearch search{sides, blocks.sites.view(backend),
                           CheckedLinks::grouped(blocks.members, backend), input.dimension()};

  const auto ends = backend.allocate<Row>(searches);
  const auto verdict = backend.allocate_zeros<LengthsVerdict>(1);
  FirstBroken* const broken = &verdict.data()->broken;
  backend.run(CountWindowPairs{search, ends.data()}, searches);
  backend.run(
      CheckLengths{
          {ends.data(), DType::kInt32, 1}, static_cast<Row>(searches), ends.data(), verdict.data()},
      ceil_div(searches, CheckLengths::kRun));
  const Word64 count = capture != nullptr ? most_links : backend.fetch(&verdict.data()->total);
  require_few_pairs(count, checks);
  backend.inclusive_scan(ends.data(), static_cast<Row>(searches));

  const Row spare = capture != nullptr ? 1 : 0;
  const auto room = static_cast<Row>(count);
  RawLinks raw{room,
               {inputs + spare, backend.allocate<Row>(room)},
               {outputs + spare, backend.allocate<Row>(room)}};
  const WindowLinks links{raw.sources.row_of.data(), raw.targets.row_of.data(), room,
                          &verdict.data()->total};
  backend.run(WriteWindowPairs{search, searches, ends.data(), links, inputs, outputs, broken},
              std::max<std::int64_t>(searches, room));
  backend.run(CheckWindowLinks{sides, links, broken}, room);
  capture != nullptr ? capture->watch(&broken->complement)
                     : require_intact(broken, "the list of a window's pairs", backend);
  IndexMap map = CheckedLinks::verify(std::move(raw), backend);
  if (backend.context().verification == Verification::kFull) require_complete(map, sides, backend);
  return map;
}

}  // namespace voxact::detail
