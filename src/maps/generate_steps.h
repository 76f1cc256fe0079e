// The steps that stage the output sites of a generative layer.
#pragma once

#include <cstdint>

#include "maps/lattice.h"
#include "maps/site_steps.h"

namespace voxact::detail {

/// An output site whose lanes are worked out one by one, and may not fit.
class GeneratedSite {
 public:
  VOXACT_HD void set(int lane, std::int64_t coordinate, const Bounds& bounds) {
    wanted_ &= bounds.holds(lane, coordinate);
    fits_ &= fits_int32(coordinate);
    site_[lane] = static_cast<std::int32_t>(coordinate);
  }

  VOXACT_HD void stage(const Staging& staging, std::int64_t item) const {
    if (!wanted_) return staging.skip(item);
    fits_ ? staging.keep(item, site_) : staging.reject(item);
  }

 private:
  Site site_;
  bool wanted_ = true;
  bool fits_ = true;
};

/// For each row and offset, the output site that would read that row there, if it is on the grid.
struct StageGenerated {
  Staging staging;
  SiteSetView source;
  SiteArray deltas;
  int volume;
  Site stride;
  Bounds bounds;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    if (item / volume >= *source.count) return staging.skip(item);
    const Site site = source[item / volume];
    const Site delta = deltas[item % volume];
    GeneratedSite output;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::int64_t coordinate = std::int64_t{site[lane]} - delta[lane];
      if (stride[lane] != 1 && coordinate % stride[lane] != 0) return staging.skip(item);
      output.set(lane, coordinate, bounds);
    }
    output.stage(staging, item);
  }
};

/// Which of a lattice's indices lead from a site to the output's grid. On each lane they are
/// `period` apart, and the first solves `index * pitch = site - first`, modulo the stride.
struct GridHits {
  Site stride;
  Site period;
  Site inverse;  ///< Of `pitch * period / stride`, modulo the period.
  Site most;     ///< How many there can be.
};

/// The same sites in the same order for a lattice, with an item only for each offset that can land
/// on the grid: 8 of the 27 of size 3 and stride 2, and 27 of the 35,937 of size 33 and stride 16.
struct StageWindows {
  Staging staging;
  SiteSetView source;
  Lattice lattice;
  GridHits hits;
  Site place;  ///< What a hit on each lane counts for in an item's number.
  int per_row;
  Bounds bounds;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const Row row = static_cast<Row>(item) / per_row;
    if (row >= *source.count) return staging.skip(item);
    const int hit = static_cast<Row>(item) - row * per_row;
    const Site site = source[row];
    GeneratedSite output;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const int period = hits.period[lane];
      std::int64_t index =
          hits.most[lane] == 1 ? 0 : std::int64_t{hit / place[lane] % hits.most[lane]} * period;
      if (hits.stride[lane] != 1) {
        const int divisor = hits.stride[lane] / period;
        const auto rest = static_cast<int>(
            floor_mod(std::int64_t{site[lane]} - lattice.first[lane], hits.stride[lane]));
        if (rest % divisor != 0) return staging.skip(item);
        index += std::int64_t{rest / divisor} * hits.inverse[lane] % period;
      }
      if (index >= lattice.size[lane]) return staging.skip(item);
      output.set(lane, site[lane] - lattice.delta(lane, index), bounds);
    }
    output.stage(staging, item);
  }
};

}  // namespace voxact::detail
