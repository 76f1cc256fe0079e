// How much more memory this process can take.
#pragma once

#include <cstdint>
#include <filesystem>

#include "voxact/export.h"

namespace voxact::detail {

/// The least of what the system has available, what the process's control groups have left, and
/// what its resource limits allow. `root` holds `proc` and `sys`.
VOXACT_API std::int64_t free_host_memory(const std::filesystem::path& root = "/");

/// Defined in cuda/, or by no_cuda.cpp in a CPU-only build.
std::int64_t free_gpu_memory(int device);

}  // namespace voxact::detail
