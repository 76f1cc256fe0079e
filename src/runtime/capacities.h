// The room that a capture leaves for counts that only the device knows.
#pragma once

#include <span>
#include <vector>

#include "runtime/run.h"

namespace voxact::detail {

/// So that a stream of like clouds soon stops growing a capacity.
Row with_headroom(Row rows, const Graph& graph);

class Capacities {
 public:
  /// Makes room for what a run that waits has counted. Returns false if there was room already.
  bool grow_to(Run& counted, const Program& program);

  /// By node: its rows or links, the pairs that its weight gradient sums over, or -1.
  [[nodiscard]] std::span<const Row> rows() const { return rows_; }
  /// Whether any cloud has had rows that repeat a site.
  [[nodiscard]] bool has_repeats() const { return has_repeats_; }

 private:
  std::vector<Row> rows_;
  bool has_repeats_ = false;
};

}  // namespace voxact::detail
