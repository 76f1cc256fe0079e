// The pairs of a large window, as an index map.
#pragma once

#include "maps/checked_links.h"
#include "maps/geometry.h"

namespace voxact::detail {

/// Whether a pool follows links, and not a kernel map, whose cost is its rows times its volume.
bool pools_along_links(const Window& window, bool outputs_repeat);

/// Links each input to the outputs whose window holds it, by rising input row, and verifies them at
/// the context's level. `window` has a lattice.
///
/// It waits, unless it is captured. It then has `most_links` links and a spare row on each side, as
/// PaddedLinks do, and more pairs than that set off the alarm.
IndexMap window_links(const SiteSet& input, const SiteSet& output, const Window& window,
                      const Checks& checks, Backend& backend, Row most_links = 0);

}  // namespace voxact::detail
