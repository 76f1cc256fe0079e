#include "maps/checked_links.h"

#include <algorithm>
#include <utility>

#include "core/capture.h"
#include "core/group_by_key.h"
#include "maps/link_steps.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {
namespace {

/// How many links one side's description gives, unless it has lengths.
std::optional<std::int64_t> count_of(const LinkEnds& ends, std::string_view side,
                                     const Checks& checks) {
  if (ends.rows < 0 || ends.rows > kMaxRows) {
    checks.fail("there must be 0 to ", kMaxRows, " ", side, " rows, not ", ends.rows);
  }
  if (ends.lengths) {
    if (ends.index) checks.fail("give the ", side, "s as an index or as lengths, not both");
    checks.shaped("the lengths", *ends.lengths, {ends.rows}, "[segments]");
    checks.integer("the lengths", *ends.lengths);
    return std::nullopt;
  }
  if (!ends.index) return ends.rows;
  const std::string name = text("the ", side, " index");
  checks.tensor(name, *ends.index, 1, "[links]");
  checks.integer(name, *ends.index);
  const std::int64_t count = ends.index->shape[0];
  if (count > kMaxRows) checks.fail(name, " has ", count, " entries, but the limit is ", kMaxRows);
  return count;
}

Buffer<Row> expanded(const ConstTensorView& lengths, Row count, const Checks& checks,
                     Backend& backend) {
  const auto rows = static_cast<Row>(lengths.shape[0]);
  const auto ends = backend.allocate<Row>(rows);
  const auto verdict = backend.allocate_zeros<LengthsVerdict>(1);
  backend.run(CheckLengths{as_matrix(lengths), rows, ends.data(), verdict.data()},
              ceil_div(rows, CheckLengths::kRun));
  if (const auto row = fetch_first(&verdict.data()->broken, backend)) {
    checks.fail("length ", *row, " is ",
                backend.fetch_element<std::int64_t>(as_matrix(lengths), *row), ", but there are ",
                count, " rows");
  }
  if (const Word64 total = backend.fetch(&verdict.data()->total);
      total != static_cast<Word64>(count)) {
    checks.fail("the lengths add up to ", total, ", but there are ", count, " rows");
  }
  Buffer<Row> row_of = backend.allocate<Row>(count);
  backend.inclusive_scan(ends.data(), rows);
  backend.run(ExpandLengths{ends.data(), rows, row_of.data()}, count);
  return row_of;
}

RawLinks::Side imported(const LinkEnds& ends, Row count, std::string_view side,
                        const Checks& checks, Backend& backend) {
  const auto rows = static_cast<Row>(ends.rows);
  if (ends.lengths) return {rows, expanded(*ends.lengths, count, checks, backend)};
  if (!ends.index) return {rows};
  const ConstMatrix indices = as_matrix(*ends.index);
  const auto kept = backend.allocate<Row>(ends.index->shape[0]);
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  backend.run(CheckIndices{indices, rows, kept.data(), broken.data()}, kept.size());
  if (const auto link = fetch_first(broken.data(), backend)) {
    checks.fail("entry ", *link, " of the ", side, " index is ",
                backend.fetch_element<std::int64_t>(indices, *link), ", which is out of range for ",
                rows, " rows");
  }
  return {rows, kept};
}

}  // namespace

VerifiedLinks::VerifiedLinks(const RawLinks& raw, bool reversed)
    : sources{{raw.sources.row_of.data()}, raw.sources.rows},
      targets{{raw.targets.row_of.data()}, raw.targets.rows},
      count(raw.count),
      weights(raw.weights.data()) {
  if (reversed) std::swap(sources, targets);
}

IndexMap CheckedLinks::verify(RawLinks raw, Backend& backend) {
  Capture* const capture = backend.capture();
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  for (const RawLinks::Side* side : {&raw.sources, &raw.targets}) {
    const bool listed = side->row_of.size() > 0;
    if (raw.count > 0 && (listed ? side->row_of.size() < raw.count : side->rows != raw.count)) {
      throw VerificationError("an index map has the wrong length; this is a fault in Voxact");
    }
    if (!listed) continue;
    Row* const rows = side->row_of.data();
    backend.run(CheckIndices{{rows, DType::kInt32, 1},
                             side->rows,
                             capture != nullptr ? rows : nullptr,
                             broken.data()},
                raw.count);
  }
  capture != nullptr ? capture->watch(&broken.data()->complement)
                     : require_intact(broken.data(), "an index map", backend);
  return {std::shared_ptr<const CheckedLinks>(new CheckedLinks(std::move(raw), backend)), false};
}

IndexMap CheckedLinks::import(const Links& links, const Checks& checks, Backend& backend) {
  const auto sources = count_of(links.sources, "source", checks);
  const auto targets = count_of(links.targets, "target", checks);
  if (!sources && !targets) checks.fail("only one side can have lengths");
  if (sources && targets && sources != targets) {
    checks.fail("got ", *sources, " sources but ", *targets,
                " targets; each link needs one of each");
  }
  const auto count = static_cast<Row>(sources.value_or(targets.value_or(0)));
  RawLinks raw{count, imported(links.sources, count, "source", checks, backend),
               imported(links.targets, count, "target", checks, backend)};
  // Rows that came from lengths are the engine's own, and have not been read back yet.
  if (!sources || !targets) return verify(std::move(raw), backend);
  return {std::shared_ptr<const CheckedLinks>(new CheckedLinks(std::move(raw), backend)), false};
}

VerifiedLinks CheckedLinks::listed(const IndexMap& map, const Backend& backend) {
  map.links_->fence_->admit(backend, true);
  return {map.links_->raw_, map.reversed_};
}

GroupedLinks CheckedLinks::grouped(const IndexMap& map, Backend& backend) {
  const VerifiedLinks links = listed(map, backend);
  if (links.targets.row_of.rows == nullptr) {
    return {Segments::uniform(links.targets.rows, links.count > 0 ? 1 : 0),
            {},
            links.sources.row_of,
            links.weights};
  }
  // Nothing is built or freed under the lock, since both call the caller's allocator.
  const auto first_of = [&](std::unique_ptr<const Groups>&& offered) {
    const std::scoped_lock lock(map.links_->mutex_);
    auto& kept = map.links_->groups_[map.reversed_ ? 1 : 0];
    if (kept == nullptr) kept = std::move(offered);
    return kept.get();
  };
  const Groups* groups = first_of(nullptr);
  if (groups == nullptr) groups = first_of(group(links, backend));
  groups->fence->admit(backend, true);
  return groups->view(links);
}

GroupedLinks CheckedLinks::Groups::view(const VerifiedLinks& links) const {
  return {{starts.data(), links.targets.rows, links.count, longest,
           verdict.size() > 0 ? &verdict.data()->longest : nullptr},
          {link_at.data()},
          {source_at.data()},
          links.weights};
}

std::unique_ptr<const CheckedLinks::Groups> CheckedLinks::group(const VerifiedLinks& links,
                                                                Backend& backend) {
  const Row targets = links.targets.rows;
  const Grouping by_target =
      group_by_key(reinterpret_cast<const std::uint32_t*>(links.targets.row_of.rows), links.count,
                   nullptr, key_bits(targets), backend);
  auto groups = std::make_unique<Groups>(Groups{.starts = backend.allocate<Row>(targets + 1),
                                                .link_at = by_target.items,
                                                .source_at = backend.allocate<Row>(links.count)});
  backend.run(ListGroups{.grouped_targets = by_target.keys.data(),
                         .link_at = by_target.items.data(),
                         .source_of = links.sources.row_of,
                         .links = links.count,
                         .targets = targets,
                         .starts = groups->starts.data(),
                         .source_at = groups->source_at.data()},
              std::max(links.count, targets + 1));
  const auto verdict = backend.allocate_zeros<GroupingVerdict>(1);
  const Row spare = backend.capture() != nullptr ? targets - 1 : kNoRow;
  backend.run(CheckGroups{groups->view(links), links.sources.row_of, links.targets.row_of,
                          verdict.data(), spare},
              std::max(links.count, targets));
  if (backend.capture() != nullptr) {
    backend.run(SealGroups{verdict.data(), spare, groups->starts.data()}, targets + 1);
    backend.capture()->watch(&verdict.data()->broken.complement);
    groups->verdict = verdict;
    // A sum's tree then has each level that a segment could use, so no bit depends on the capacity.
    groups->longest =
        static_cast<Row>(std::min<std::int64_t>(2 * std::int64_t{links.count}, INT32_MAX));
  } else {
    const GroupingVerdict found = backend.fetch(verdict.data());
    found.broken.require_none("the grouping of an index map");
    groups->longest = static_cast<Row>(found.longest);
  }
  groups->fence = backend.fence();
  return groups;
}

}  // namespace voxact::detail
