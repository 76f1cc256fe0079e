// The cache of all maps derived from one set of points.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/checks.h"
#include "core/fork.h"
#include "maps/geometry.h"
#include "maps/map_cache.h"
#include "maps/site_set.h"
#include "voxact/index_map.h"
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

  // A key starts with what is made. It holds identities, never addresses, so a new map cannot
  // inherit a freed one's entries.
  enum Recipe : std::uint8_t { kStrided, kListed, kLattice, kAllRows, kStacked };

  Sites derived(CacheKey key, const std::function<Sites()>& build);
  /// A map onto another cloud is dropped, at a later call, once that cloud is gone.
  IndexMap links(CacheKey key, const std::weak_ptr<Cloud>& output_cloud,
                 const std::function<IndexMap()>& build);
  VerifiedMap kernel_map(const Sites& input, const Sites& output,
                         const std::weak_ptr<Cloud>& output_cloud, const Geometry& geometry,
                         Backend& backend);

  std::vector<VerifiedMap> kernel_maps() { return kernels_.all(); }
  /// Reads, in one wait, every count that the host lacks and the verdict of every map that was
  /// built on this stream. A map that failed is left for its own use to report.
  void fetch_pending(Backend& backend);
  void require_passed(Backend& backend);

 private:
  MapCache<Sites> coordinates_;
  MapCache<VerifiedMap> kernels_;
  MapCache<IndexMap> links_;
};

/// Checks that two coordinate maps can be joined on the call's device.
void check_sides(const CoordinateMap& input, const CoordinateMap& output, const Checks& checks);

}  // namespace voxact::detail
