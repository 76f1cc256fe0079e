#pragma once

#include <memory>
#include <vector>

#include "core/backend.h"
#include "maps/pair_list_steps.h"

namespace voxact::detail {

/// A map's pairs with no gaps, which weight gradients sum over. Verified as it is made.
class PairLists {
 public:
  /// `map` has passed, and has `output_rows`. Waits.
  PairLists(const VerifiedLayout& map, Row output_rows, Backend& backend);

  /// The lists for work that `backend` queues next.
  [[nodiscard]] PairsByOffset view(const Backend& backend) const {
    fence_->admit(backend.context().stream, true);
    return over(device_starts_.data());
  }
  /// The offsets' segments, for the host to read.
  [[nodiscard]] Segments host_offsets() const { return over(starts_.data()).offsets; }

 private:
  [[nodiscard]] PairsByOffset over(const Row* starts) const {
    return {pairs_.data(),
            {starts, static_cast<Row>(starts_.size()) - 1, starts_.back(), longest_}};
  }

  std::vector<Row> starts_ = {0};
  Row longest_ = 0;
  Buffer<Row> device_starts_;
  Buffer<Pair> pairs_;
  std::unique_ptr<Fence> fence_;
};

}  // namespace voxact::detail
