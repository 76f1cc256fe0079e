#include "maps/selection.h"

#include <algorithm>
#include <numeric>

#include "core/capture.h"
#include "core/group_by_key.h"
#include "maps/selection_steps.h"

namespace voxact::detail {
namespace {

/// Each list has an entry for each row of its own side's bound.
Pairing verified(const Buffer<Row>& source_of, const Buffer<Row>& went_to, Backend& backend) {
  const auto sources = static_cast<Row>(went_to.size());
  const auto targets = static_cast<Row>(source_of.size());
  return {CheckedLinks::verify({targets, {sources + 1, source_of}, {targets}}, backend),
          CheckedLinks::verify({sources, {targets + 1, went_to}, {sources}}, backend)};
}

/// `marks` has 1 for each place of `order` whose row is chosen, and `broken` is the verdict on
/// them.
Selection choose(const PaddedRows& rows, int width, const Reordering& order,
                 const Buffer<Row>& marks, const Buffer<FirstBroken>& broken, Backend& backend,
                 Row most_rows) {
  Capture* const capture = backend.capture();
  backend.inclusive_scan(marks.data(), rows.bound);
  Row bound = std::min(rows.bound, most_rows);
  if (capture == nullptr && bound > 0) bound = backend.fetch(marks.data() + rows.bound - 1);

  RowSet chosen = RowSet::allocate(rows.coordinates.dtype, width, bound, backend);
  SiteHeader* const header = chosen.header.data();
  const auto source_of = backend.allocate<Row>(bound);
  const auto chosen_as = backend.allocate<Row>(rows.bound);
  backend.run(
      ListChosen{rows, order, marks.data(), bound, source_of.data(), chosen_as.data(), header},
      std::max(rows.bound, 1));
  const Pairing links = verified(source_of, chosen_as, backend);
  backend.run(CopyChosen{.rows = rows,
                         .width = width,
                         .source_of = CheckedLinks::listed(links.forth, backend).sources,
                         .chosen_as = CheckedLinks::listed(links.back, backend).sources,
                         .count = &header->count,
                         .coordinates = chosen.coordinates.matrix,
                         .broken = broken.data()},
              rows.bound);
  if (capture != nullptr) {
    capture->watch(&header->rejected);
    capture->watch(&broken.data()->complement);
  } else {
    require_intact(broken.data(), "a selection of rows", backend);
  }
  return {chosen, links};
}

/// Rows in the order of the words of their keys that it has been given so far.
struct Ordered {
  Buffer<Row> earlier;
  Grouping moved;

  [[nodiscard]] Reordering view() const { return {{earlier.data()}, {moved.items.data()}}; }

  /// The counting passes are stable, so the later word is the more significant.
  [[nodiscard]] Ordered then_by(const Ranking& ranking, Ranking::Word word, int bits,
                                Backend& backend) const {
    const PaddedRows& rows = ranking.groups.rows;
    const auto row_at = backend.allocate<Row>(rows.bound);
    const auto keys = backend.allocate<std::uint32_t>(rows.bound);
    backend.run(KeyRanks{ranking, word, view(), row_at.data(), keys.data()}, rows.bound);
    return {row_at, group_by_key(keys.data(), rows.bound, rows.count, bits, backend)};
  }
};

}  // namespace

Selection select_masked(const PaddedRows& rows, int width, const ConstMatrix& mask,
                        Backend& backend, Row most_rows) {
  const auto marks = backend.allocate<Row>(rows.bound);
  backend.run(MarkMasked{rows, mask, marks.data()}, rows.bound);
  return choose(rows, width, {}, marks, backend.allocate_zeros<FirstBroken>(1), backend, most_rows);
}

Selection select_best(const Contest& contest, int width, Backend& backend, Row most_rows) {
  const RowGroups& groups = contest.groups;
  const Ranking ranking{groups, contest.scores, contest.largest};
  Ordered order;
  if (contest.scores.dtype == DType::kFloat64)
    order = order.then_by(ranking, Ranking::kLow, 32, backend);
  order = order.then_by(ranking, Ranking::kHigh, 32, backend);
  if (groups.by_batch) {
    const int bits = key_bits(static_cast<Row>(groups.spare) + 1);
    order = order.then_by(ranking, Ranking::kGroup, bits, backend);
  }
  const auto marks = backend.allocate<Row>(groups.rows.bound);
  const auto broken = backend.allocate_zeros<FirstBroken>(1);
  backend.run(MarkBest{.ranking = ranking,
                       .order = order.view(),
                       .group_at = groups.by_batch ? order.moved.keys.data() : nullptr,
                       .wanted = contest.wanted,
                       .marks = marks.data(),
                       .broken = broken.data()},
              groups.rows.bound);
  return choose(groups.rows, width, order.view(), marks, broken, backend, most_rows);
}

Concatenation concatenate(const std::vector<PaddedRows>& parts, int width, const Checks& checks,
                          Backend& backend) {
  std::int64_t rows = 0;
  for (const PaddedRows& part : parts) rows += part.bound;
  if (rows > kMaxRows) checks.fail("joining gives ", rows, " rows, but the limit is ", kMaxRows);
  const auto bound = static_cast<Row>(rows);
  Concatenation made{RowSet::allocate(DType::kFloat64, width, bound, backend), {}};
  const Buffer<PaddedRows> on_device = backend.to_device(parts);
  for (int part = 0; part < std::ssize(parts); ++part) {
    const auto source_of = backend.allocate<Row>(bound);
    const auto placed_as = backend.allocate<Row>(parts[part].bound);
    backend.run(PlacePart{.parts = on_device.data(),
                          .part_count = static_cast<int>(parts.size()),
                          .part = part,
                          .width = width,
                          .bound = bound,
                          .coordinates = made.joined.coordinates.matrix,
                          .source_of = source_of.data(),
                          .placed_as = placed_as.data(),
                          .header = made.joined.header.data()},
                std::max(bound, 1));
    made.links.push_back(verified(source_of, placed_as, backend));
  }
  return made;
}

std::vector<int> common_stride(std::vector<int> first, const std::vector<int>& second) {
  std::ranges::transform(first, second, first.begin(), std::gcd<int, int>);
  return first;
}

Cloud::Sites united_sites(std::span<const Cloud::Sites> maps, bool largest_first,
                          const Checks& checks, Backend& backend, Row most_rows) {
  std::vector<int> stride = maps.front()->stride();
  std::vector<SiteSetView> views;
  std::int64_t rows = 0;
  for (const Cloud::Sites& map : maps) {
    stride = common_stride(stride, map->stride());
    views.push_back(map->view(backend));
    rows += map->bound();
  }
  if (rows > kMaxRows) checks.fail("a union of ", rows, " rows is above the limit of ", kMaxRows);
  const Buffer<SiteSetView> on_device = backend.to_device(views);
  const Candidates candidates(rows, maps.front()->dimension(), backend);
  backend.run(StageUnited{candidates.staging(), on_device.data(), static_cast<int>(views.size()),
                          largest_first},
              rows);
  return std::make_shared<const SiteSet>(
      candidates, SiteSet::Lineage{SiteSet::Origin::kGenerated, stride}, backend, most_rows);
}

IndexMap matching_links(const SiteSet& from, const SiteSet& onto, Backend& backend) {
  const Row rows = onto.bound();
  const auto row_of = backend.allocate<Row>(rows);
  backend.run(FindSites{onto.view(backend), from.view(backend), from.bound(), row_of.data()}, rows);
  return CheckedLinks::verify({rows, {from.bound() + 1, row_of}, {rows}}, backend);
}

}  // namespace voxact::detail
