// The verifier of links, and the storage behind an IndexMap.
#pragma once

#include <array>
#include <memory>

#include "core/backend.h"
#include "core/fork.h"
#include "maps/link_steps.h"
#include "voxact/index_map.h"

namespace voxact::detail {

/// Links before verification.
struct RawLinks {
  struct Side {
    Row rows;
    Buffer<Row> row_of = {};  ///< Empty, while there are links: link i is at row i.
  };

  Row count;
  Side sources;
  Side targets;
  Buffer<double> weights = {};
};

/// Links that went through the verifier, which alone can make one.
class VerifiedLinks {
 public:
  LinkSide sources;
  LinkSide targets;
  Row count;
  const double* weights;

 private:
  friend class CheckedLinks;
  VerifiedLinks(const RawLinks& raw, bool reversed);
};

class CheckedLinks {
 public:
  /// For links that the engine made. Waits, unless it is captured.
  static IndexMap verify(RawLinks raw, Backend& backend);
  /// For the caller's. Waits.
  static IndexMap import(const Links& links, const Checks& checks, Backend& backend);

  /// The links for work that `backend` queues next.
  static VerifiedLinks listed(const IndexMap& map, const Backend& backend);
  /// The same by target. The first call builds and verifies the grouping, and waits. In a
  /// capture it does not wait, and the last target is a spare, which gets no links.
  static GroupedLinks grouped(const IndexMap& map, Backend& backend);

 private:
  friend class voxact::IndexMap;

  struct Groups {
    Buffer<Row> starts;
    Buffer<Row> link_at;
    Buffer<Row> source_at;
    Row longest = 0;
    Buffer<GroupingVerdict> verdict = {};  ///< Kept where the host has not read it.
    std::unique_ptr<Fence> fence = nullptr;

    [[nodiscard]] GroupedLinks view(const VerifiedLinks& links) const;
  };

  CheckedLinks(RawLinks raw, Backend& backend)
      : device_(backend.context().device), raw_(std::move(raw)), fence_(backend.fence()) {}
  static std::unique_ptr<const Groups> group(const VerifiedLinks& links, Backend& backend);

  Device device_;
  RawLinks raw_;
  mutable Mutex mutex_;
  mutable std::array<std::unique_ptr<const Groups>, 2> groups_;  ///< By whether it is reversed.
  std::unique_ptr<Fence> fence_;
};

}  // namespace voxact::detail
