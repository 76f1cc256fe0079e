// The storage behind a CoordinateMap.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/backend.h"
#include "maps/site_steps.h"

namespace voxact::detail {

inline constexpr Row kAnyRows = INT32_MAX;

/// A per-axis list as a site, with 1 in the batch lane and the padding.
Site as_stride(const std::vector<int>& values);

/// Builds a SiteSet: run one staging step on `staging()`, then construct the set from this.
class Candidates {
 public:
  Candidates(std::int64_t count, int dimension, Backend& backend);

  [[nodiscard]] Staging staging() const;

 private:
  friend class SiteSet;

  int dimension_;
  Buffer<Quad> sites_;
  Buffer<std::uint32_t> slot_of_;
  Buffer<std::uint32_t> loser_bits_;
  Buffer<Row> loser_counts_;
  Buffer<Word64> slots_;
  Buffer<SiteHeader> header_;
};

class SiteSet {
 public:
  /// How the candidates came about, which decides what is remembered of them.
  enum class Origin : std::uint8_t { kPoints, kStrided, kGenerated, kKept, kRepeated };

  struct Lineage {
    Origin origin;
    std::vector<int> stride;
    std::shared_ptr<const SiteSet> source = nullptr;
    Bounds bounds = {};  ///< Every row lies within them, which each map onto the rows checks.
  };

  /// Its capacity is the number of candidates, or `most_rows` if that is less.
  SiteSet(const Candidates& candidates, Lineage lineage, Backend& backend,
          Row most_rows = kAnyRows);

  /// A row for each candidate that this was made from, which must be points. `count` is theirs, on
  /// the device; null when all exist.
  [[nodiscard]] std::shared_ptr<const SiteSet> all_rows(const Row* count, Backend& backend) const;
  /// Rows with repeats, twice over. A gradient is summed onto each site's first row in the first
  /// copy, and kept row by row in the second, so that each offset of a row again reads one row.
  [[nodiscard]] std::shared_ptr<const SiteSet> stacked(Backend& backend) const;

  [[nodiscard]] std::int64_t identity() const { return identity_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] int dimension() const { return static_cast<int>(lineage_.stride.size()); }
  [[nodiscard]] const std::vector<int>& stride() const { return lineage_.stride; }
  [[nodiscard]] const std::shared_ptr<const SiteSet>& source() const { return lineage_.source; }
  [[nodiscard]] const Bounds& bounds() const { return lineage_.bounds; }
  [[nodiscard]] bool has_repeats() const { return lineage_.origin == Origin::kRepeated; }
  /// The nearest of the maps this came from that has `stride`; null if there is none.
  [[nodiscard]] std::shared_ptr<const SiteSet> ancestor(const std::vector<int>& stride) const;
  [[nodiscard]] bool is_strided_from(const SiteSet& other) const {
    return lineage_.origin == Origin::kStrided && source().get() == &other;
  }

  [[nodiscard]] Row capacity() const { return capacity_; }
  [[nodiscard]] bool is_counted() const { return rows_ >= 0; }
  /// The tightest bound on the rows that needs no wait.
  [[nodiscard]] Row bound() const { return is_counted() ? rows_.load() : capacity_; }
  Row fetch_rows(Backend& backend) const;
  /// For a wait that reads many counts: `count` is what this one's `view` points to.
  void note_rows(Row count) const { rows_ = count; }
  /// Waits, and returns the first candidate that staging rejected.
  std::optional<std::int64_t> fetch_rejected(Backend& backend) const;

  /// The view for work that `backend` queues next.
  [[nodiscard]] SiteSetView view(const Backend& backend) const;
  /// The row of each point, or of each row of the source that this was strided from.
  [[nodiscard]] const Buffer<Row>& candidate_rows(const Backend& backend) const;
  /// The first point of each row, or the row that it was kept from.
  [[nodiscard]] const Buffer<Row>& first_candidates(const Backend& backend) const;
  /// The first row at each row's site, for work that has a `view`.
  [[nodiscard]] RowList first_rows() const { return {first_rows_.data()}; }

 private:
  /// Row r has the site of row `row_of[r % period]` of `source`, whose rows' new firsts are
  /// `first_of`.
  struct Repetition {
    const SiteSet& source;
    RowList row_of;
    Row period;
    const Row* first_of;
    Row rows;
    const Row* count;
  };

  SiteSet(const Repetition& repetition, Backend& backend);

  void admit(const Backend& backend) const { fence_->admit(backend, is_counted()); }

  std::int64_t identity_;
  Device device_;
  Lineage lineage_;
  Row capacity_;
  mutable std::atomic<Row> rows_ = -1;
  Buffer<Quad> sites_;
  Buffer<Word64> slots_;
  Buffer<SiteHeader> header_;
  Buffer<Row> row_of_candidate_;
  Buffer<Row> first_candidate_;
  Buffer<Row> first_rows_;
  std::unique_ptr<Fence> fence_;
};

inline RuleView view_of(const PairRule& rule, const SiteSet& input, const SiteSet& output) {
  return {rule, input.first_rows(), output.first_rows()};
}

}  // namespace voxact::detail
