#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/backend.h"
#include "maps/pair_list_steps.h"

namespace voxact::detail {

/// A map's pairs with no gaps, which weight gradients sum over. Verified as it is made.
class PairLists {
 public:
  /// A map that has passed.
  struct Source {
    VerifiedLayout map;
    Row output_rows;
  };

  /// The lists of each source. The device goes idle twice, however many there are.
  static std::vector<PairLists> build(std::span<const Source> sources, Backend& backend);

  /// In a capture, with no wait. Lists that fail their check, or that have more than `room` pairs,
  /// are left empty and raise its alarm.
  static PairLists capture(const Source& source, Row room, Backend& backend);

  /// The lists for work that `backend` queues next.
  [[nodiscard]] PairsByOffset view(const Backend& backend) const {
    fence_->admit(backend, true);
    return on_device();
  }
  /// The offsets' segments, for the host to read. Not for lists that were captured.
  [[nodiscard]] Segments host_offsets() const { return over(starts_.data()).offsets; }

 private:
  explicit PairLists(int volume) : volume_(volume) {}

  [[nodiscard]] PairsByOffset on_device() const {
    return over(device_starts_.data() + first_start_);
  }
  [[nodiscard]] PairsByOffset over(const Row* starts) const {
    return {pairs_.data(),
            {starts, volume_, static_cast<Row>(pairs_.size()), longest_},
            !starts_.empty()};
  }

  std::vector<Row> starts_;  ///< Empty where only the device has them.
  Row volume_;
  Row longest_ = 0;
  Buffer<Row> device_starts_;  ///< Of all the lists that were built together.
  std::int64_t first_start_ = 0;
  Buffer<Pair> pairs_;
  std::unique_ptr<Fence> fence_;
};

}  // namespace voxact::detail
