// The steps that make a coordinate map: stage candidates, insert them, number the winners.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/element.h"
#include "maps/pair_rule.h"
#include "maps/sites.h"

namespace voxact::detail {

/// What the host reads back from a coordinate map.
struct SiteHeader {
  /// The complement of the first rejected candidate, or 0. More rows than there is capacity for are
  /// rejected too, and the count is then 0.
  Word64 rejected;
  Row count;
  Row unused;
};

/// The candidates that get no row of their own: repeats, and those that were skipped.
struct Losers {
  static constexpr int kRun = 32;

  std::uint32_t* bits;  ///< [run of candidates]
  Row* counts;          ///< [run]: its losers, and after a scan all so far.

  /// For the calling thread's own item, whose run its warp shares.
  VOXACT_HD void add_own(Row item) const {
    count(item, atomic_or_shared_word(bits + item / kRun, 1U << item % kRun));
  }
  VOXACT_HD void add(Row candidate) const {
    atomic_or(bits + candidate / kRun, 1U << candidate % kRun);
    count(candidate, 1);
  }

  [[nodiscard]] VOXACT_HD bool has(Row candidate) const {
    return (bits[candidate / kRun] >> candidate % kRun & 1U) != 0;
  }
  /// After the scan.
  [[nodiscard]] VOXACT_HD Row winners_before(Row candidate) const {
    const Row run = candidate / kRun;
    return candidate - counts[run] + count_bits(bits[run] >> candidate % kRun);
  }

 private:
  VOXACT_HD void count(Row candidate, std::uint32_t added) const {
    if (added != 0) atomic_add(counts + candidate / kRun, count_bits(added));
  }
};

/// Candidate sites on their way into a table.
struct Staging {
  static constexpr std::uint32_t kSkipped = ~0U;
  static constexpr std::uint32_t kRejected = kSkipped - 1;

  SiteTable table;  ///< Its sites are the candidates.
  std::uint32_t* slot_of;
  SiteHeader* header;
  std::int64_t candidates;
  Word64* filter_words;
  Losers losers;

  VOXACT_HD void keep(std::int64_t item, const Site& site) const {
    table.sites.set(item, site);
    begin(item, 0);
  }
  VOXACT_HD void skip(std::int64_t item) const { begin(item, kSkipped); }
  VOXACT_HD void reject(std::int64_t item) const { begin(item, kRejected); }

 private:
  /// Each candidate also empties its share of all that later steps add to, which saves launches.
  VOXACT_HD void begin(std::int64_t item, std::uint32_t state) const {
    slot_of[item] = state;
    if (item == 0) *header = {};
    if (item % Losers::kRun == 0) {
      losers.bits[item / Losers::kRun] = 0;
      losers.counts[item / Losers::kRun] = 0;
    }
    VOXACT_KEEP_LOOP
    for (std::int64_t slot = item; slot <= table.last_slot; slot += candidates) {
      table.slots[slot] = SiteTable::kEmpty;
      if (slot <= table.last_slot / SiteFilter::kSlotsPerWord) filter_words[slot] = 0;
    }
  }
};

/// Turns the caller's points into sites.
struct StagePoints {
  Staging staging;
  ConstMatrix batch;  ///< Null: sample 0.
  ConstMatrix points;
  int dimension;
  std::array<double, kLanes> voxel_size;
  Site stride;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    Site site;
    bool valid = true;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane > dimension || (lane == 0 && batch.data == nullptr)) continue;
      // An int64 that float64 would round is far outside int32, and is rejected either way.
      double cell = lane == 0 ? batch.load<double>(item) : points.load<double>(item, lane - 1);
      // Rounding a batch index would merge two samples.
      if (lane == 0) valid = cell == std::floor(cell);
      cell = std::floor(voxel_size[lane] == 1 ? cell : cell / voxel_size[lane]);
      valid &= cell >= -0x1p31 && cell < 0x1p31;
      site[lane] = valid ? static_cast<std::int32_t>(cell) : 0;
      valid &= stride[lane] == 1 || site[lane] % stride[lane] == 0;
    }
    valid ? staging.keep(item, site) : staging.reject(item);
  }
};

/// StagePoints for the usual input, int32 rows at stride 1, which are sites as they stand.
struct StageIntegers {
  Staging staging;
  ConstMatrix batch;
  ConstMatrix points;
  int dimension;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    Site site;
    site[0] = batch.at<std::int32_t>(item, 0);
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      if (lane <= dimension) site[lane] = points.at<std::int32_t>(item, lane - 1);
    }
    staging.keep(item, site);
  }
};

/// Rounds each site of a map down to a coarser grid.
struct StageStrided {
  Staging staging;
  SiteSetView source;
  Site stride;
  Bounds bounds;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (item >= *source.count) return staging.skip(item);
    Site site = source[item];
    // The bounds are whole cells, so a site is inside them where its cell is.
    if (!bounds.holds(site)) return staging.skip(item);
    Site excess;
    VOXACT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      if (stride[lane] == 1) continue;
      excess[lane] = site[lane] % stride[lane];
      if (excess[lane] < 0) excess[lane] += stride[lane];
    }
    source.table.sites.move<-1>(site, excess) ? staging.keep(item, site) : staging.reject(item);
  }
};

struct InsertSites {
  Staging staging;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    std::uint32_t& slot = staging.slot_of[item];
    if (slot == Staging::kRejected)
      atomic_max(&staging.header->rejected, ~static_cast<Word64>(item));
    const auto own = static_cast<Row>(item);
    const SiteTable::Insertion done =
        slot == 0 ? staging.table.insert(own) : SiteTable::Insertion{Staging::kSkipped, own};
    slot = done.slot;
    if (done.loser == own) {
      staging.losers.add_own(own);
    } else if (done.loser != kNoRow) {
      staging.losers.add(done.loser);
    }
  }
};

/// Gives the winners their rows, in the table too, and each candidate its winner's row.
struct NumberSites {
  Staging staging;
  Row* row_of;    ///< Each candidate's row. May be null.
  Row* first_of;  ///< Each row's first candidate. May be null.
  SiteArray sites;
  SiteFilter filter;
  Row capacity;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto own = static_cast<Row>(item);
    const std::uint32_t slot = staging.slot_of[own];
    const bool lost = staging.losers.has(own);
    const Row row = staging.losers.winners_before(own);
    if (item == staging.candidates - 1) {
      const Row rows = lost ? row : row + 1;
      staging.header->count = rows <= capacity ? rows : 0;
      if (rows > capacity) atomic_max(&staging.header->rejected, ~static_cast<Word64>(item));
    }
    if (row_of != nullptr) row_of[own] = lost ? row_at(slot) : row;
    if (lost) return;
    const Site site = staging.table.sites[own];
    sites.set(row, site);
    filter.add(site.quads[0]);
    if (first_of != nullptr) first_of[row] = own;
    atomic_store(staging.table.slots + slot, SiteTable::entry(sites.hash(site), row));
  }

 private:
  /// The same, whether or not the slot's winner has been here yet.
  [[nodiscard]] VOXACT_HD Row row_at(std::uint32_t slot) const {
    if (slot == Staging::kSkipped) return kNoRow;
    const Word64 held = atomic_load(staging.table.slots + slot);
    const Row named = SiteTable::row_in(held);
    return (held & SiteTable::kStaged) != 0 ? staging.losers.winners_before(named) : named;
  }
};

struct ExportSites {
  SiteArray sites;
  int dimension;
  Matrix out;

  VOXACT_HD void operator()(std::int64_t row, int /*plane*/) const {
    const Site site = sites[row];
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane <= dimension) out.store(row, lane, site[lane]);
    }
  }
};

}  // namespace voxact::detail
