// Which neighbours are not pairs: those outside a map's bounds, and those that repeat a site.
#pragma once

#include <array>
#include <cstdint>

#include "core/segments.h"
#include "maps/sites.h"

namespace voxact::detail {

/// A box of sites from 0.
struct Bounds {
  /// Compared as unsigned, a negative coordinate is past every bound but this one.
  static constexpr Word64 kOpen = ~Word64{0};

  std::array<Word64, kLanes> last = {kOpen, kOpen, kOpen, kOpen, kOpen, kOpen, kOpen, kOpen};

  [[nodiscard]] VOXACT_HD bool holds(int lane, std::int64_t coordinate) const {
    return static_cast<Word64>(coordinate) <= last[lane];
  }
  [[nodiscard]] VOXACT_HD bool holds(const Site& site) const {
    bool inside = true;
    VOXACT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) inside &= holds(lane, site[lane]);
    return inside;
  }

  [[nodiscard]] bool lies_within(const Bounds& other) const {
    bool inside = true;
    for (int lane = 0; lane < kLanes; ++lane) inside &= last[lane] <= other.last[lane];
    return inside;
  }
  [[nodiscard]] bool is_open() const { return Bounds().lies_within(*this); }
};

/// As it starts, every neighbour is a pair. Of the inputs that share a site, the first is read.
struct PairRule {
  Bounds inputs = {};
  Bounds outputs = {};
  /// At its own site, output row u reads input row u + own_shift, whatever the other terms say.
  bool reads_itself = false;
  Row own_shift = 0;
  /// Of the outputs that share a site, only the first reads anything.
  bool first_outputs_only = false;

  [[nodiscard]] bool is_plain() const {
    return inputs.is_open() && outputs.is_open() && !reads_itself && !first_outputs_only;
  }
};

/// A rule, and the first row at each row's site on both sides. Those are compared, never followed.
struct RuleView {
  enum class Objection : std::uint8_t { kNone, kOutside, kOtherRow };

  PairRule rule;
  RowList first_input;
  RowList first_output;

  /// To a pair of rows that exist, and whose sites are neighbours.
  [[nodiscard]] VOXACT_HD Objection objection(Row input, const Site& input_site, Row output,
                                              const Site& output_site) const {
    if (rule.reads_itself && input_site == output_site) {
      return input == output + rule.own_shift ? Objection::kNone : Objection::kOtherRow;
    }
    if (!rule.inputs.holds(input_site) || !rule.outputs.holds(output_site)) {
      return Objection::kOutside;
    }
    const bool firsts =
        first_input[input] == input && (!rule.first_outputs_only || first_output[output] == output);
    return firsts ? Objection::kNone : Objection::kOtherRow;
  }

  [[nodiscard]] VOXACT_HD bool allows(Row input, const Site& input_site, Row output,
                                      const Site& output_site) const {
    return objection(input, input_site, output, output_site) == Objection::kNone;
  }
};

}  // namespace voxact::detail
