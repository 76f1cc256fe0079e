// What defines a kernel map between two sets of sites: its offsets, and its rule.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "maps/site_set.h"
#include "maps/window.h"

namespace voxact::detail {

/// The rule of a layer with `bounds`. Bounds that the output is known to keep are left out, so
/// such a map costs what an ordinary one does, and is cached as one.
PairRule rule_between(const SiteSet& input, const SiteSet& output, const Bounds& bounds);

/// `deltas` as a SiteArray stores them.
std::vector<Quad> packed_deltas(const std::vector<int>& deltas, int dimension);

/// A window whose `deltas` are listed, whatever its region.
struct Geometry : Window {
  Geometry(const KernelShape& shape, const SiteSet& input, const SiteSet& output,
           const Checks& checks);

  [[nodiscard]] int volume() const { return static_cast<int>(deltas.size()) / dimension(); }
  [[nodiscard]] int delta(int offset, int axis) const {
    return deltas[offset * dimension() + axis];
  }
  /// The offset that leads nowhere, or -1.
  [[nodiscard]] int centre() const;
  /// Whether the offsets, read backwards, are their own negatives.
  [[nodiscard]] bool is_symmetric() const;
  /// The same pairs at the same offsets, from the outputs to the inputs. Outputs with repeats are
  /// read as `SiteSet::stacked` has them.
  [[nodiscard]] Geometry reversed(const SiteSet& input, const SiteSet& output,
                                  const Checks& checks) const;

  PairRule rule;
  std::string name;
};

/// What a row's neighbours add to the key that rows are grouped by. Rows with equal keys use about
/// the same offsets, so a tile of them can skip the rest.
struct OrderCodes {
  static constexpr int kMaxBits = 27;

  explicit OrderCodes(const Geometry& geometry);

  std::vector<std::uint32_t> of_offset;
  int bits = 0;
};

}  // namespace voxact::detail
