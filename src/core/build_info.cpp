#include "core/backend.h"

namespace voxact {

std::string build_info() { return "Voxact " VOXACT_VERSION ", " + detail::cuda_build_info(); }

}  // namespace voxact
