#pragma once

#include <cstdint>
#include <functional>

#include "io/source.h"

namespace voxact::detail {

/// Checks the structure of the compressed points from byte `start` of `bytes`, which end with their
/// table, and returns what opens them. `source` has all else that the file's header gives.
std::function<Records()> open_laz(const Source& source, const Bytes& bytes, std::int64_t start);

}  // namespace voxact::detail
