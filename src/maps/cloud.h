// The cache of all maps derived from one set of points.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "core/checks.h"
#include "core/fork.h"
#include "maps/geometry.h"
#include "maps/site_set.h"
#include "voxact/kernel_map.h"

namespace voxact::detail {

class Cloud : public std::enable_shared_from_this<Cloud> {
 public:
  using Sites = std::shared_ptr<const SiteSet>;

  /// Starts a cloud.
  static CoordinateMap found(Sites sites);
  static Cloud& of(const CoordinateMap& map) { return *map.cloud_; }
  static const Sites& sites_of(const CoordinateMap& map) { return map.sites_; }

  /// The handle of a map that belongs to this cloud.
  CoordinateMap handle(Sites sites);

  /// The coordinates that come from `source` by `recipe` (empty for plain striding), at `stride`.
  CoordinateMap derived(const SiteSet& source, const std::vector<int>& stride,
                        const std::vector<std::vector<int>>& recipe,
                        const std::function<Sites()>& build);

  /// The kernel map between two coordinate maps. One onto another cloud is dropped, at a later
  /// call, once that cloud is gone.
  VerifiedMap kernel_map(const Sites& input, const Sites& output,
                         const std::weak_ptr<Cloud>& output_cloud, const Geometry& geometry,
                         Backend& backend);

  std::vector<VerifiedMap> kernel_maps();
  void fetch_counts(Backend& backend);
  void require_passed(Backend& backend);

 private:
  using Deltas = std::vector<std::vector<int>>;

  struct KernelEntry {
    VerifiedMap map;
    std::weak_ptr<Cloud> output_cloud;
  };

  // Keys hold identities, never addresses, so a new map cannot inherit a freed one's entries.
  Mutex mutex_;
  std::map<std::tuple<std::int64_t, std::vector<int>, Deltas>, Sites> coordinates_;
  std::map<std::tuple<std::int64_t, std::int64_t, Deltas>, KernelEntry> kernels_;
};

/// Checks that two coordinate maps can be joined on the call's device.
void check_sides(const CoordinateMap& input, const CoordinateMap& output, const Checks& checks);

}  // namespace voxact::detail
