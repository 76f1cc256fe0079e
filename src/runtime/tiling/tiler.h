// Runs a region of a scene: whole if it fits, and otherwise cut again and again until its parts do.
#pragma once

#include <optional>
#include <vector>

#include "runtime/tiling/partition.h"
#include "runtime/tiling/tile_runner.h"

namespace voxact::detail {

/// Each tile keeps its points in the scene's order, which decides the order of every sum.
class Tiler {
 public:
  /// `points` are those of `core`, which is aligned, and of its halo.
  Tiler(TileRunner& runner, Scene scene, std::optional<std::int64_t> tile_points, Shelf points,
        const Box& core, ScoredSink sink);

  [[nodiscard]] bool is_finished() const { return waiting_.empty(); }
  /// Runs a tile or cuts one. Throws OutOfMemory if it can do neither.
  void advance();
  [[nodiscard]] const LabelReport& report() const { return report_; }

 private:
  struct Part {
    Tile tile;
    Shelf points;
    std::optional<Census> census = std::nullopt;
  };

  [[nodiscard]] std::int64_t most_points() const;
  [[nodiscard]] bool run(const Part& part);
  /// Also shrinks the core to its points.
  const Census& census_of(Part& part) const;
  /// Runs the points in `box` for the sake of their cost. Returns their count if they do not fit.
  std::optional<std::int64_t> try_out(const Part& part, const Box& box);
  void measure(Part& part);
  void require_smallest_tile_fits(Part& part);
  void cut(Part part);

  TileRunner& runner_;
  Scene scene_;
  std::optional<std::int64_t> tile_points_;
  ScoredSink sink_;
  std::vector<Part> waiting_;
  bool was_cut_ = false;
  LabelReport report_;
};

}  // namespace voxact::detail
