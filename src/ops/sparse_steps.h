// The steps that turn an index map into CSR with no repeated entry, as cuSPARSE needs it.
#pragma once

#include <cstdint>

#include "maps/link_steps.h"

namespace voxact::detail {

/// The links by target, then by source, so that repeated ones are adjacent.
struct OrderedLinks {
  const std::uint32_t* target_at;
  const Row* ranks;  ///< Places in `link_of_rank`.
  RowList link_of_rank;
  RowList source_of;
  Row count;

  [[nodiscard]] VOXACT_HD Row link_at(std::int64_t place) const {
    return link_of_rank[ranks[place]];
  }
  [[nodiscard]] VOXACT_HD bool repeats(std::int64_t place) const {
    return place > 0 && target_at[place] == target_at[place - 1] &&
           source_of[link_at(place)] == source_of[link_at(place - 1)];
  }
};

struct MarkEntries {
  OrderedLinks links;
  Row* is_entry;

  VOXACT_HD void operator()(std::int64_t place, int /*plane*/) const {
    is_entry[place] = links.repeats(place) ? 0 : 1;
  }
};

struct Csr {
  Row* starts;
  Row* columns;
  Matrix values;
  Row rows;
  Row entries;
};

/// Items are places, and rows with one more.
struct WriteCsr {
  OrderedLinks links;
  const Row* entries_so_far;
  ConstMatrix link_values;
  Csr csr;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (item <= csr.rows) {
      const Row place =
          first_not_below(links.target_at, links.count, static_cast<std::uint32_t>(item));
      csr.starts[item] = place > 0 ? entries_so_far[place - 1] : 0;
    }
    if (item >= links.count || links.repeats(item)) return;
    auto sum = link_values.load<double>(links.link_at(item));
    for (std::int64_t place = item + 1; place < links.count && links.repeats(place); ++place) {
      sum += link_values.load<double>(links.link_at(place));
    }
    const Row entry = entries_so_far[item] - 1;
    csr.columns[entry] = links.source_of[links.link_at(item)];
    csr.values.store(entry, 0, sum);
  }
};

/// The rows tile the entries, and each one's columns rise within their bound. Items are rows and
/// entries.
struct CheckCsr {
  Csr csr;
  Row column_count;
  FirstBroken* broken;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    bool good = csr.starts[0] == 0 && csr.starts[csr.rows] == csr.entries;
    if (item < csr.rows) good &= csr.starts[item] <= csr.starts[item + 1];
    if (item < csr.entries) {
      const auto entry = static_cast<Row>(item);
      const bool first = csr.starts[first_not_below(csr.starts, csr.rows, entry)] == entry;
      good &= csr.columns[entry] >= 0 && csr.columns[entry] < column_count &&
              (first || (entry > 0 && csr.columns[entry - 1] < csr.columns[entry]));
    }
    if (!good) broken->report(item);
  }
};

struct DotLinks {
  RowList source_of;
  RowList target_of;
  ConstMatrix sources;
  ConstMatrix targets;
  std::int64_t channels;
  Matrix out;

  VOXACT_HD void operator()(std::int64_t link, int /*plane*/) const {
    out.dtype == DType::kFloat64 ? dot<double>(link) : dot<float>(link);
  }

 private:
  template <class T>
  VOXACT_HD void dot(std::int64_t link) const {
    const Row source = source_of[link];
    const Row target = target_of[link];
    T sum = 0;
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      sum += sources.load<T>(source, channel) * targets.load<T>(target, channel);
    }
    out.store(link, 0, sum);
  }
};

}  // namespace voxact::detail
