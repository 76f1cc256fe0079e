// The verifier, and the storage behind a VerifiedMap.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/fork.h"
#include "maps/pair_lists.h"
#include "maps/raw_map.h"
#include "voxact/index_map.h"
#include "voxact/verify.h"

namespace voxact::detail {

/// The clouds of a map's two sides, which cache it and its reverse.
struct Clouds {
  std::weak_ptr<Cloud> input;
  std::weak_ptr<Cloud> output;
};

/// A map's pairs, from its outputs to its inputs.
struct Reversal {
  VerifiedMap map;
  /// Its offsets are to be read backwards, as those of a map that is its own reverse.
  bool mirrored;
  /// For outputs with repeats, which the reversed map reads stacked: sum along this first.
  std::optional<IndexMap> stacking = std::nullopt;
};

/// A map whose checks are queued ahead of anything that can use it. If one fails, the device sets
/// its live rows to 0, so no kernel follows it even before the host has heard.
class CheckedMap {
 public:
  /// The only way to a VerifiedMap. Does not wait.
  static VerifiedMap verify(RawMap raw, Backend& backend, Clouds clouds = {});
  static Reversal reverse(const VerifiedMap& map, const Checks& checks, Backend& backend);
  static const CheckedMap& of(const VerifiedMap& map) { return *map.map_; }

  [[nodiscard]] const SiteSet& input() const { return *raw_.input; }
  [[nodiscard]] const SiteSet& output() const { return *raw_.output; }
  [[nodiscard]] int volume() const { return raw_.volume; }
  [[nodiscard]] const std::string& name() const { return raw_.geometry->name; }

  /// Known once the host has read the verdict.
  [[nodiscard]] std::optional<Density> density() const;

  /// The layout for work that `backend` queues next.
  [[nodiscard]] VerifiedLayout layout(const Backend& backend) const;

  /// The first call waits, and throws VerificationError for a map that failed.
  [[nodiscard]] std::int64_t fetch_pairs(Backend& backend) const;

  /// Says that a convolution has used the map, so that a weight gradient may follow.
  void note_convolution() const { convolved_ = true; }
  /// The first call waits. It also lists the pairs of every other map in the cloud that a
  /// convolution has used, so that the rest of a backward pass need not wait again. In a capture
  /// it lists only its own, with no wait, and with room for `most_pairs` if that is given.
  [[nodiscard]] const PairLists& pair_lists(Backend& backend,
                                            std::optional<Row> most_pairs = std::nullopt) const;

  /// For a wait that reads many verdicts: this one's, if the host lacks it and `backend` is on the
  /// stream that makes it. Else null.
  [[nodiscard]] const Verdict* pending_verdict(const Backend& backend) const;
  /// Says that it had no fault. Both sides are counted by then.
  void note_passed(const MapFigures& figures) const;

  /// Waits, and returns what the checks of `level` found.
  [[nodiscard]] std::vector<Fault> fetch_faults(Verification level, Backend& backend) const;
  /// Throws VerificationError unless the map passes at the context's level. Waits only until it
  /// has once passed at that level. A capture cannot wait, and has the map's alarm.
  void require_passed(Backend& backend) const;

 private:
  CheckedMap(RawMap raw, Clouds clouds, Backend& backend);
  [[nodiscard]] const PairLists* listed_pairs() const;
  [[nodiscard]] Row pair_bound() const;
  /// What a map caches lasts as long as it does, so a capture can build that only for its own maps.
  /// For any other this gives a back end that runs at once, and else null.
  [[nodiscard]] std::unique_ptr<Backend> outside_capture(const Backend& backend) const;

  RawMap raw_;
  Clouds clouds_;
  void* stream_;
  bool is_captured_;
  mutable Mutex mutex_;
  mutable std::optional<PairLists> pair_lists_;
  mutable std::optional<Density> density_;
  mutable std::atomic<std::int64_t> pairs_ = -1;
  mutable std::atomic<bool> convolved_ = false;
  mutable std::atomic<bool> passed_ = false;
  mutable std::atomic<bool> passed_fully_ = false;
  std::unique_ptr<Fence> fence_;
};

}  // namespace voxact::detail
