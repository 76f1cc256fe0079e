#include "runtime/tiling/tiler.h"

#include <algorithm>
#include <utility>

#include "core/checks.h"
#include "core/portable.h"

namespace voxact::detail {
namespace {

/// How many parts one pass over the points makes. Each has a buffer.
constexpr std::int64_t kMostParts = 64;
constexpr std::int64_t kCensusSize = 1 << 15;
/// A cloud of this many points is tried at once, since a failure costs little.
constexpr std::int64_t kScanPoints = 1 << 17;

Box cell_of(const Position& position, int axes, const Reach& reach) {
  Box box = Box::nowhere(axes);
  box.include(position.data());
  return box.aligned(reach);
}

}  // namespace

Tiler::Tiler(TileRunner& runner, Scene scene, std::optional<std::int64_t> tile_points, Shelf points,
             const Box& core, ScoredSink sink)
    : runner_(runner), scene_(std::move(scene)), tile_points_(tile_points), sink_(std::move(sink)) {
  waiting_.push_back({{core, false}, std::move(points)});
}

std::int64_t Tiler::most_points() const {
  return std::min(runner_.most_points(scene_.budget), tile_points_.value_or(INT64_MAX));
}

void Tiler::advance() {
  Part part = std::move(waiting_.back());
  waiting_.pop_back();
  const std::int64_t points = part.points.size();
  if (const std::string& obstacle = runner_.reach().obstacle; !obstacle.empty()) {
    if (run(part)) return;
    throw OutOfMemory(text("its ", points, " points do not fit in ", scene_.budget.in_words,
                           ", and the model cannot run in tiles because ", obstacle,
                           " has no finite reach; allow more memory, or crop the cloud"));
  }
  if (points > kScanPoints) measure(part);
  if ((points <= most_points() || part.tile.mostly_halo) && run(part)) return;
  measure(part);
  require_smallest_tile_fits(part);
  cut(std::move(part));
}

bool Tiler::run(const Part& part) {
  const std::optional<std::int64_t> own =
      runner_.run(scene_, part.points, part.tile.core, !was_cut_, sink_);
  if (!own) return false;
  ++report_.tiles;
  report_.points += *own;
  report_.halo_points += part.points.size() - *own;
  return true;
}

const Census& Tiler::census_of(Part& part) const {
  if (part.census) return *part.census;
  const RecordLayout layout = runner_.layout();
  const std::int64_t step = std::max<std::int64_t>(1, ceil_div(part.points.size(), kCensusSize));
  Census& census = part.census.emplace(static_cast<double>(step));
  Box own = Box::nowhere(layout.axes);
  part.points.read([&](std::span<const double> records) {
    census.take(records, layout);
    for (std::size_t at = RecordLayout::kPosition; at < records.size(); at += layout.width()) {
      if (part.tile.core.holds(&records[at])) own.include(&records[at]);
    }
  });
  part.tile.core = own.aligned(runner_.reach());
  return census;
}

std::optional<std::int64_t> Tiler::try_out(const Part& part, const Box& box) {
  const int width = runner_.layout().width();
  Shelf inside(scene_.spill, width);
  std::vector<double> kept;
  part.points.read([&](std::span<const double> records) {
    kept.clear();
    for (auto at = records.begin(); at != records.end(); at += width) {
      if (box.holds(&at[RecordLayout::kPosition])) kept.insert(kept.end(), at, at + width);
    }
    inside.append(kept);
  });
  if (runner_.run(scene_, inside, box, false, nullptr)) return std::nullopt;
  return inside.size();
}

/// Runs a small cube of the scene, in which points share voxels as they do in a tile.
void Tiler::measure(Part& part) {
  if (runner_.has_measured()) return;
  const Census& census = census_of(part);
  if (census.positions.empty()) return;
  const int axes = runner_.layout().axes;
  const Position centre = census.positions[census.positions.size() / 2];
  std::vector<double> distances;
  for (const Position& position : census.positions) {
    double& distance = distances.emplace_back();
    for (int axis = 0; axis < axes; ++axis)
      distance = std::max(distance, std::abs(position[axis] - centre[axis]));
  }
  constexpr std::int64_t kFewest = 1 << 10;
  for (auto points = std::clamp(part.points.size() / 64, 16 * kFewest, 2 * kScanPoints);
       points >= kFewest; points /= 4) {
    const auto rank =
        std::min(points / static_cast<std::int64_t>(census.step), std::ssize(distances) - 1);
    std::ranges::nth_element(distances, distances.begin() + rank);
    Box cube{axes};
    for (int axis = 0; axis < axes; ++axis) {
      cube.low[axis] = std::floor(centre[axis] - distances[rank]);
      cube.high[axis] = std::floor(centre[axis] + distances[rank]) + 1;
    }
    if (!try_out(part, cube)) return;
  }
}

/// One cell and its halo cannot be cut. Trying the fullest of those first saves cutting the scene
/// many times on the way to the same error.
void Tiler::require_smallest_tile_fits(Part& part) {
  constexpr std::size_t kCandidates = 32;
  const Census& census = census_of(part);
  const Reach& reach = runner_.reach();
  const Box& core = part.tile.core;
  if (core.is_empty()) return;
  const bool is_smallest = core == cell_of(core.low, core.axes, reach);
  Box fullest = core;
  double most = 0;
  for (std::size_t at = 0; !is_smallest && at < census.positions.size();
       at += 1 + census.positions.size() / kCandidates) {
    if (!core.holds(census.positions[at].data())) continue;
    const Box cell = cell_of(census.positions[at], core.axes, reach);
    if (const double count = census.count(cell.with_halo(reach)); count > most) {
      most = count;
      fullest = cell;
    }
  }
  if (!is_smallest && most <= static_cast<double>(runner_.most_points(scene_.budget))) return;
  const std::optional<std::int64_t> points = try_out(part, fullest.with_halo(reach));
  if (!points) return;
  std::vector<double> sides(core.axes);
  for (int axis = 0; axis < core.axes; ++axis)
    sides[axis] = fullest.with_halo(reach).high[axis] - fullest.with_halo(reach).low[axis];
  throw OutOfMemory(text("the smallest tile that this model's reach allows spans ",
                         tuple_text(sides), " voxels, and one such tile has ", *points,
                         " points, which do not fit in ", scene_.budget.in_words,
                         "; allow more memory"));
}

void Tiler::cut(Part part) {
  const Reach& reach = runner_.reach();
  const RecordLayout layout = runner_.layout();
  const Census& census = census_of(part);
  if (part.tile.core.is_empty()) return;
  const Partition plan = partition(
      part.tile.core, census, reach,
      {.points = static_cast<double>(most_points()), .tiles = kMostParts, .must_cut = true});
  const Box region = part.tile.core.with_halo(reach);
  struct Pile {
    Shelf points;
    std::vector<double> buffer = {};
    bool has_own = false;
  };
  std::vector<Pile> piles(plan.tiles.size(), {{scene_.spill, layout.width()}});
  const std::size_t full =
      std::max<std::int64_t>(1, scene_.budget.buffer / 8 / layout.width()) * layout.width();
  for (Pile& pile : piles) pile.buffer.reserve(full);
  part.points.drain([&](std::span<const double> records) {
    for (auto at = records.begin(); at != records.end(); at += layout.width()) {
      const double* const position = &at[RecordLayout::kPosition];
      if (!region.holds(position)) continue;
      for_each_tile(plan.cuts, reach, position, [&](int tile) {
        Pile& pile = piles[tile];
        pile.has_own = pile.has_own || plan.tiles[tile].core.holds(position);
        pile.buffer.insert(pile.buffer.end(), at, at + layout.width());
        if (pile.buffer.size() < full) return;
        pile.points.append(pile.buffer);
        pile.buffer.clear();
      });
    }
  });
  for (std::size_t tile = 0; tile < piles.size(); ++tile) {
    Pile& pile = piles[tile];
    if (!pile.has_own) continue;
    pile.points.append(pile.buffer);
    waiting_.push_back({plan.tiles[tile], std::move(pile.points)});
  }
  was_cut_ = true;
}

}  // namespace voxact::detail
