// Names from a model or a cloud, as text that nothing can take for more than a name.
#pragma once

#include <string>

namespace voxact::cli {

/// A plain name as it is, and any other as a JSON string in ASCII.
std::string for_a_file(const std::string& name);
/// The same, but letters that are not ASCII stay as they are.
std::string for_a_terminal(const std::string& name);

}  // namespace voxact::cli
