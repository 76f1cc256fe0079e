#include "runtime/tiling/partition.h"

#include <algorithm>
#include <iterator>
#include <optional>

namespace voxact::detail {
namespace {

using Positions = std::vector<Position>;

Positions within(const Box& box, const Positions& positions) {
  Positions found;
  std::ranges::copy_if(positions, std::back_inserter(found),
                       [&](const Position& position) { return box.holds(position.data()); });
  return found;
}

class Cutter {
 public:
  Cutter(const Reach& reach, double step, PartitionLimits limits)
      : reach_(reach), step_(step), limits_(limits) {}

  /// `near` is the sample of the core and its halo. Returns a side of a Cut.
  int divide(const Box& core, const Positions& near, std::int64_t most_tiles) {
    // A side that is this full of the whole is nearly as costly as the whole.
    constexpr double kLittleGain = 0.85;
    // Leaves room for the halos that the cuts add, and for the error of the sample.
    constexpr double kAim = 0.85;
    const double points = step_ * static_cast<double>(near.size());
    const bool forced = limits_.must_cut && result.cuts.empty();
    if (!forced && (points <= limits_.points || most_tiles < 2)) return leaf(core, false);
    const auto tiles = static_cast<std::int64_t>(std::clamp(
        std::ceil(points / (kAim * limits_.points)), 2.0, static_cast<double>(most_tiles)));
    const std::int64_t tiles_below = tiles / 2;
    const double share = static_cast<double>(tiles_below) / static_cast<double>(tiles);
    const std::optional<Choice> choice = choose(core, near, share);
    if (!choice || (!forced && choice->larger > kLittleGain * static_cast<double>(near.size())))
      return leaf(core, true);

    const int index = static_cast<int>(result.cuts.size());
    result.cuts.push_back(choice->cut);
    const auto [below, above] = sides(core, choice->cut);
    const std::int64_t most_below = most_tiles / tiles * tiles_below + most_tiles % tiles / 2;
    const int first = divide(below, within(below.with_halo(reach_), near), most_below);
    const int second =
        divide(above, within(above.with_halo(reach_), near), most_tiles - most_below);
    result.cuts[index].below = first;
    result.cuts[index].above = second;
    return index;
  }

  Partition result;

 private:
  struct Choice {
    Cut cut;
    double larger;  ///< The sample of the fuller side.
    double load;    ///< The same, for each side's share of the tiles.
  };

  static std::pair<Box, Box> sides(const Box& core, const Cut& cut) {
    std::pair both(core, core);
    both.first.high[cut.axis] = both.second.low[cut.axis] = cut.at;
    return both;
  }

  int leaf(const Box& core, bool mostly_halo) {
    result.tiles.push_back({core, mostly_halo});
    return ~static_cast<int>(result.tiles.size() - 1);
  }

  /// The plane with about `share` of the core's points below it, on the axis where the halos cost
  /// least. Absent for a core of one cell.
  [[nodiscard]] std::optional<Choice> choose(const Box& core, const Positions& near,
                                             double share) const {
    Positions own = within(core, near);
    const auto rank = static_cast<std::int64_t>(share * static_cast<double>(own.size()));
    std::optional<Choice> best;
    for (int axis = 0; axis < core.axes; ++axis) {
      const auto unit = static_cast<double>(reach_.axes[axis].alignment);
      if (core.high[axis] - core.low[axis] < 2 * unit) continue;
      std::ranges::nth_element(own, own.begin() + rank, {},
                               [&](const Position& position) { return position[axis]; });
      const double wanted = own.empty() ? (core.low[axis] + core.high[axis]) / 2 : own[rank][axis];
      const Cut cut{axis, std::clamp(floor_to(wanted + unit / 2, unit), core.low[axis] + unit,
                                     core.high[axis] - unit)};
      const auto count = [&](const Box& side) {
        const Box all = side.with_halo(reach_);
        return static_cast<double>(
            std::ranges::count_if(near, [&](const Position& at) { return all.holds(at.data()); }));
      };
      const auto [low_side, high_side] = sides(core, cut);
      const double below = count(low_side);
      const double above = count(high_side);
      const double load = std::max(below / share, above / (1 - share));
      if (!best || load < best->load) best = {cut, std::max(below, above), load};
    }
    return best;
  }

  const Reach& reach_;
  double step_;
  PartitionLimits limits_;
};

}  // namespace

void Census::take(std::span<const double> records, RecordLayout layout) {
  const std::uint64_t most = UINT64_MAX / static_cast<std::uint64_t>(step);
  for (std::size_t at = 0; at < records.size(); at += layout.width()) {
    if (scattered(static_cast<std::uint64_t>(records[at]) + 1) > most) continue;
    std::copy_n(&records[at + RecordLayout::kPosition], layout.axes,
                positions.emplace_back().begin());
  }
}

double Census::count(const Box& box) const {
  const auto inside = [&](const Position& position) { return box.holds(position.data()); };
  return step * static_cast<double>(std::ranges::count_if(positions, inside));
}

Partition partition(const Box& core, const Census& census, const Reach& reach,
                    PartitionLimits limits) {
  Cutter cutter(reach, census.step, limits);
  cutter.divide(core, within(core.with_halo(reach), census.positions), limits.tiles);
  return std::move(cutter.result);
}

}  // namespace voxact::detail
