// Names from a model or a cloud, as text that nothing can take for more than a name.
#pragma once

#include <string>

#include "voxact/export.h"

namespace voxact::detail {

/// A plain name as it is, and any other as a JSON string in ASCII.
VOXACT_API std::string for_a_file(const std::string& name);
/// The same, but letters that are not ASCII stay as they are.
VOXACT_API std::string for_a_terminal(const std::string& name);

/// Many PLY readers look for "end_header" anywhere. This puts `stand_in` for its underscore.
std::string without_end_header(std::string name, const char* stand_in = "-");

}  // namespace voxact::detail
