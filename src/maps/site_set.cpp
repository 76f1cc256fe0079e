#include "maps/site_set.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/capture.h"
#include "maps/allocate_together.h"
#include "maps/repeat_steps.h"
#include "maps/site_steps.h"

namespace voxact::detail {
namespace {

std::int64_t next_identity() {
  static std::atomic<std::int64_t> last = 0;
  return ++last;
}

/// A warp waits for its longest probe, so a table is made emptier while it stays small in the
/// cache.
std::int64_t slots_for(std::int64_t sites) {
  const std::int64_t per_site = sites <= 1 << 17 ? 4 : 2;
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(per_site * sites)));
}

/// The slots of a table are followed by the words of its filter.
std::int64_t words_in(const Buffer<Word64>& both) {
  return both.size() / (SiteFilter::kSlotsPerWord + 1);
}
Word64* filter_words(const Buffer<Word64>& both) {
  return both.data() + both.size() - words_in(both);
}

SiteTable table_over(const Buffer<Word64>& both, const Buffer<Quad>& sites, int dimension) {
  return {both.data(),
          static_cast<std::uint32_t>(both.size() - words_in(both) - 1),
          {sites.data(), quads_for(dimension) == 2}};
}

SiteFilter filter_over(const Buffer<Word64>& both, const std::vector<int>& stride) {
  SiteFilter filter{filter_words(both), static_cast<std::uint32_t>(words_in(both)), {}};
  for (std::size_t axis = 0; axis < std::min(filter.shifts.size(), stride.size()); ++axis)
    filter.shifts[axis] = static_cast<int>(std::bit_width(static_cast<unsigned>(stride[axis]))) - 1;
  return filter;
}

}  // namespace

Site as_stride(const std::vector<int>& values) {
  Site stride;
  for (int lane = 0; lane < kLanes; ++lane) {
    stride[lane] = lane >= 1 && lane <= std::ssize(values) ? values[lane - 1] : 1;
  }
  return stride;
}

Candidates::Candidates(std::int64_t count, int dimension, Backend& backend)
    : dimension_(dimension) {
  if (count == 0) {
    // With no candidate to empty the table, it is uploaded empty.
    constexpr Word64 kEmpty = SiteTable::kEmpty;
    slots_ = backend.to_device<Word64>({kEmpty, kEmpty, kEmpty, kEmpty, 0});
    header_ = backend.allocate_zeros<SiteHeader>(1);
    return;
  }
  const std::int64_t runs = ceil_div(count, Losers::kRun);
  allocate_together(backend, part(sites_, count * quads_for(dimension)), part(slot_of_, count),
                    part(loser_bits_, runs), part(loser_counts_, runs));
  const std::int64_t slots = slots_for(count);
  allocate_together(backend, part(slots_, slots + slots / SiteFilter::kSlotsPerWord),
                    part(header_, 1));
}

Staging Candidates::staging() const {
  return {table_over(slots_, sites_, dimension_),
          slot_of_.data(),
          header_.data(),
          slot_of_.size(),
          filter_words(slots_),
          {loser_bits_.data(), loser_counts_.data()}};
}

SiteSet::SiteSet(const Candidates& candidates, Lineage lineage, Backend& backend, Row most_rows)
    : identity_(next_identity()),
      device_(backend.context().device),
      lineage_(std::move(lineage)),
      capacity_(std::min(most_rows, static_cast<Row>(candidates.slot_of_.size()))),
      slots_(candidates.slots_),
      header_(candidates.header_) {
  const Staging staging = candidates.staging();
  const auto count = static_cast<Row>(staging.candidates);
  const Origin origin = lineage_.origin;
  const bool keeps_rows = origin == Origin::kPoints || origin == Origin::kStrided;
  const bool keeps_firsts = origin == Origin::kPoints || origin == Origin::kKept;
  allocate_together(backend, part(sites_, candidates.sites_.size()),
                    part(row_of_candidate_, keeps_rows ? count : 0),
                    part(first_candidate_, keeps_firsts ? count : 0));

  backend.run(InsertSites{staging}, count);
  backend.inclusive_scan(staging.losers.counts, ceil_div(count, Losers::kRun));
  backend.run(NumberSites{.staging = staging,
                          .row_of = row_of_candidate_.data(),
                          .first_of = first_candidate_.data(),
                          .sites = table_over(slots_, sites_, dimension()).sites,
                          .filter = filter_over(slots_, stride()),
                          .capacity = capacity_},
              count);
  if (backend.capture() != nullptr) backend.capture()->watch(&header_.data()->rejected);
  fence_ = backend.fence();
}

SiteSet::SiteSet(const Repetition& repetition, Backend& backend)
    : identity_(next_identity()),
      device_(backend.context().device),
      lineage_(repetition.source.lineage_),
      capacity_(repetition.rows) {
  const SiteSet& source = repetition.source;
  lineage_.origin = Origin::kRepeated;
  allocate_together(backend, part(sites_, std::int64_t{capacity_} * quads_for(dimension())),
                    part(slots_, source.slots_.size()), part(header_, 1),
                    part(first_rows_, capacity_));
  backend.run(RepeatSites{.source = source.view(backend),
                          .row_of = repetition.row_of,
                          .period = repetition.period,
                          .first_of = repetition.first_of,
                          .source_rows = source.bound(),
                          .count = repetition.count,
                          .rows = capacity_,
                          .sites = table_over(slots_, sites_, dimension()).sites,
                          .first_rows = first_rows_.data(),
                          .words = slots_.data(),
                          .word_count = slots_.size(),
                          .header = header_.data()},
              std::max<std::int64_t>(capacity_, slots_.size()));
  fence_ = backend.fence();
}

std::shared_ptr<const SiteSet> SiteSet::all_rows(const Row* count, Backend& backend) const {
  const auto points = static_cast<Row>(row_of_candidate_.size());
  return std::shared_ptr<const SiteSet>(new SiteSet(
      {*this, {row_of_candidate_.data()}, points, first_candidate_.data(), points, count},
      backend));
}

std::shared_ptr<const SiteSet> SiteSet::stacked(Backend& backend) const {
  const Row rows = backend.capture() != nullptr ? bound() : fetch_rows(backend);
  return std::shared_ptr<const SiteSet>(
      new SiteSet({*this, {}, rows, first_rows_.data(), 2 * rows, nullptr}, backend));
}

std::shared_ptr<const SiteSet> SiteSet::ancestor(const std::vector<int>& stride) const {
  std::shared_ptr<const SiteSet> found = lineage_.source;
  while (found != nullptr && found->stride() != stride) found = found->lineage_.source;
  return found;
}

Row SiteSet::fetch_rows(Backend& backend) const {
  if (!is_counted()) fetch_rejected(backend);
  return rows_;
}

std::optional<std::int64_t> SiteSet::fetch_rejected(Backend& backend) const {
  admit(backend);
  const SiteHeader header = backend.fetch(header_.data());
  rows_ = header.count;
  if (header.rejected == 0) return std::nullopt;
  return static_cast<std::int64_t>(~header.rejected);
}

SiteSetView SiteSet::view(const Backend& backend) const {
  admit(backend);
  return {table_over(slots_, sites_, dimension()), &header_.data()->count,
          filter_over(slots_, stride())};
}

const Buffer<Row>& SiteSet::candidate_rows(const Backend& backend) const {
  admit(backend);
  return row_of_candidate_;
}

const Buffer<Row>& SiteSet::first_candidates(const Backend& backend) const {
  admit(backend);
  return first_candidate_;
}

}  // namespace voxact::detail
