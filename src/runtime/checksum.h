// Notices a model file that has changed since it was exported.
#pragma once

#include "runtime/safetensors.h"

namespace voxact::detail {

/// Refuses a file whose checksum is wrong, or missing from a format that has one.
void require_intact(const Safetensors& file, int format_version);

}  // namespace voxact::detail
