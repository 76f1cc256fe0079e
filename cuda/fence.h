#pragma once

#include <memory>

#include "core/backend.h"

namespace voxact::detail::gpu {

/// Marks the work that `backend` has queued so far.
std::unique_ptr<Fence> make_event_fence(const Backend& backend);

}  // namespace voxact::detail::gpu
