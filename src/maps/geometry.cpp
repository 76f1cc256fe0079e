#include "maps/geometry.h"

#include <algorithm>

namespace voxact::detail {

PairRule rule_between(const SiteSet& input, const SiteSet& output, const Bounds& bounds) {
  PairRule rule;
  if (!output.bounds().lies_within(bounds)) rule.outputs = bounds;
  if (&input == &output) {
    rule.inputs = rule.outputs;
    rule.reads_itself = !rule.outputs.is_open() || output.has_repeats();
  }
  return rule;
}

std::vector<Quad> packed_deltas(const std::vector<int>& deltas, int dimension) {
  std::vector<Quad> quads;
  quads.reserve(deltas.size() / dimension * quads_for(dimension));
  for (std::size_t first = 0; first < deltas.size(); first += dimension) {
    Site site;
    for (int axis = 0; axis < dimension; ++axis) site[axis + 1] = deltas[first + axis];
    quads.insert(quads.end(), site.quads.begin(), site.quads.begin() + quads_for(dimension));
  }
  return quads;
}

Geometry::Geometry(const KernelShape& shape, const SiteSet& input, const SiteSet& output,
                   const Checks& checks)
    : Window(shape, input.stride(), checks),
      rule(rule_between(input, output, bounds)),
      name(map_name(shape, input.stride(), rule)) {
  if (lattice) deltas = list_deltas(*lattice, dimension(), checks);
  covers_cells &= output_stride == output.stride();
}

int Geometry::centre() const {
  for (int offset = 0; offset < volume(); ++offset) {
    const auto first = deltas.begin() + std::int64_t{offset} * dimension();
    if (std::count(first, first + dimension(), 0) == dimension()) return offset;
  }
  return -1;
}

bool Geometry::is_symmetric() const {
  for (int offset = 0, opposite = volume() - 1; offset <= opposite; ++offset, --opposite) {
    for (int axis = 0; axis < dimension(); ++axis) {
      if (std::int64_t{delta(offset, axis)} + delta(opposite, axis) != 0) return false;
    }
  }
  return true;
}

Geometry Geometry::reversed(const SiteSet& input, const SiteSet& output,
                            const Checks& checks) const {
  Geometry back = *this;
  for (int& value : back.deltas) {
    if (value == INT32_MIN)
      checks.fail("the kernel's reach ", -std::int64_t{value}, " is outside int32");
    value = -value;
  }
  back.output_stride = input.stride();
  back.rule = {.inputs = rule.outputs,
               .outputs = rule.inputs,
               .reads_itself = rule.reads_itself,
               .own_shift = rule.reads_itself && output.has_repeats() ? output.bound() : 0,
               .first_outputs_only = input.has_repeats()};
  back.name = "reversed " + name;
  return back;
}

OrderCodes::OrderCodes(const Geometry& geometry) : of_offset(geometry.volume()) {
  // Each question about a row's neighbours is a bit of its key; earlier ones weigh more.
  const auto ask = [&](const auto& counts_for) {
    if (bits == kMaxBits) return;
    ++bits;
    for (int offset = 0; offset < geometry.volume(); ++offset) {
      of_offset[offset] = of_offset[offset] << 1 | (counts_for(offset) ? 1U : 0U);
    }
  };
  const auto ask_of_offset = [&](int own) { ask([&](int offset) { return offset == own; }); };
  constexpr int kFewOffsets = 18;
  if (geometry.volume() <= kFewOffsets) {
    for (int own = 0; own < geometry.volume(); ++own) ask_of_offset(own);
    return;
  }
  // A larger kernel asks "any neighbour on this side?" of its faces, then of its edges, and last
  // about single offsets: those along one axis, then those along two.
  const int sides = 2 * geometry.dimension();
  const auto on_side = [&](int offset, int side) {
    const int delta = geometry.delta(offset, side / 2);
    return side % 2 == 0 ? delta < 0 : delta > 0;
  };
  for (int side = sides - 1; side >= 0; --side) ask([&](int k) { return on_side(k, side); });
  for (int side = sides - 1; side >= 0; --side) {
    for (int other = side / 2 * 2 - 1; other >= 0; --other) {
      ask([&](int k) { return on_side(k, side) && on_side(k, other); });
    }
  }
  for (const int axes : {1, 2}) {
    for (int own = 0; own < geometry.volume(); ++own) {
      int moved = 0;
      for (int axis = 0; axis < sides / 2; ++axis) moved += geometry.delta(own, axis) != 0 ? 1 : 0;
      if (moved == axes) ask_of_offset(own);
    }
  }
}

}  // namespace voxact::detail
