// A kernel map before verification.
#pragma once

#include <memory>

#include "core/backend.h"
#include "maps/geometry.h"
#include "maps/layout.h"
#include "maps/site_set.h"

namespace voxact::detail {

/// No convolution can take this: it has to become a CheckedMap first.
struct RawMap {
  /// Of a map that is no identity.
  [[nodiscard]] MapLayout layout() const;
  /// Whether each row reads only itself. Such a map has no buffers.
  [[nodiscard]] bool is_identity() const { return verdict.size() == 0; }
  /// Whether some neighbours are not pairs.
  [[nodiscard]] bool has_rule() const { return !geometry->rule.is_plain() || input->has_repeats(); }
  [[nodiscard]] RuleView rule() const { return view_of(geometry->rule, *input, *output); }
  [[nodiscard]] MapSides sides(const Backend& backend) const;

  std::shared_ptr<const SiteSet> input;
  std::shared_ptr<const SiteSet> output;
  std::shared_ptr<const Geometry> geometry;
  int volume;
  Buffer<Quad> deltas = {};  ///< Followed by the order codes, so that both take one upload.
  Buffer<Verdict> verdict = {};
  Buffer<Row> row_at = {};
  Buffer<Row> position_of = {};
  Buffer<std::uint32_t> masks = {};
  Buffer<Row> entries = {};
  /// The side whose rows each have one pair, or none if they are orphans. Null if neither's do.
  const SiteSet* children = nullptr;
};

/// The map of `geometry` between two sets of sites.
RawMap build_map(const std::shared_ptr<const SiteSet>& input,
                 const std::shared_ptr<const SiteSet>& output, const Geometry& geometry,
                 Backend& backend);

/// Collects pairs, found here or imported, and lays them out.
class MapBuilder {
 public:
  MapBuilder(std::shared_ptr<const SiteSet> input, std::shared_ptr<const SiteSet> output,
             const Geometry& geometry, Backend& backend);

  [[nodiscard]] const RawMap& map() const { return map_; }
  [[nodiscard]] PairTable pairs() const;

  void find_pairs();
  RawMap finish();

 private:
  /// False where the windows are not the cells of a parent.
  bool link_parents();
  void probe();
  [[nodiscard]] GroupTable groups() const;
  /// The output's count. Null where the host knows it, so that steps need not wait to load it.
  [[nodiscard]] const Row* unknown_count() const;
  [[nodiscard]] Buffer<Row> rank_rows(const Row* count) const;
  [[nodiscard]] Buffer<Row> rank_tiles() const;

  const Geometry& geometry_;
  Backend& backend_;
  OrderCodes codes_;
  RawMap map_;
  Buffer<std::uint32_t> row_masks_;
  Buffer<std::uint32_t> group_masks_;
  Buffer<std::uint32_t> tile_keys_;
  Buffer<Row> inputs_;
  Buffer<std::uint32_t> row_keys_;
};

}  // namespace voxact::detail
