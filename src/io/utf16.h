#pragma once

#include <string>
#include <string_view>

namespace voxact::detail {

/// As UTF-8. `bytes` begin with a byte-order mark.
std::string from_utf16(std::string_view bytes);

}  // namespace voxact::detail
