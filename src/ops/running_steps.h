// The step that moves the running moments of many norms.
#pragma once

#include "ops/norm_factors.h"

namespace voxact::detail {

struct RunningEntry {
  MoveRunning move;  ///< But for its rows, and for the momentum of a cumulative average.
  const Row* count;
  int channels;
  bool cumulative;
};

/// One item per channel; one plane per entry. Every channel of a cumulative average reads the count
/// of batches, so a second run with `counts` and one item raises it.
struct CommitMoments {
  const RunningEntry* entries;
  bool counts;

  VOXACT_HD void operator()(std::int64_t channel, int plane) const {
    const RunningEntry& entry = entries[plane];
    if (channel >= entry.channels || (counts && !entry.cumulative)) return;
    MoveRunning move = entry.move;
    move.rows = *entry.count;
    if (counts) return move.count_batch();
    if (entry.cumulative) {
      move.momentum = 1 / (move.batches.load<double>(0) + 1);
      move.batches = {};
    }
    move(channel, 0);
  }
};

}  // namespace voxact::detail
