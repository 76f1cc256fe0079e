#pragma once

#include <memory>

#include "voxact/context.h"

namespace voxact::detail::gpu {

/// For a context that names no allocator: the GPU's stream-ordered pool, if it has one.
std::shared_ptr<Allocator> default_allocator();

}  // namespace voxact::detail::gpu
