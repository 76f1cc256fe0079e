// The moments of a convolution's result. Its kernel leaves those of each group of 64 positions,
// which no tile cuts, and a second kernel combines the groups in a fixed order.
#pragma once

#include "core/backend.h"
#include "ops/conv_problem.h"

namespace voxact::detail::gpu {

/// Of two adjacent columns in one group. `spread` is the sum of squared distances from the mean.
struct alignas(16) TwoMoments {
  float mean[2];
  float spread[2];
};

struct GroupMoments {
  /// The columns whose moments fill a sector, and which one block combines.
  static constexpr int kBand = 4;

  TwoMoments* moments = nullptr;  ///< [band][group][kBand / 2]. Null: nothing is measured.
  Row* rows = nullptr;            ///< [group]: how many are live.
  int groups = 0;

  /// `column` is even.
  [[nodiscard]] VOXACT_HD TwoMoments& at(int group, int column) const {
    return moments[(std::int64_t{column / kBand} * groups + group) * 2 + column / 2 % 2];
  }
};

void combine_group_moments(const GroupMoments& groups, const ConvProblem& problem,
                           const Backend& backend);

}  // namespace voxact::detail::gpu
