#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace voxact::detail {

/// Refuses `packed` unless it is LZF for exactly `size` bytes.
std::string expand_lzf(std::string_view packed, std::uint64_t size);

}  // namespace voxact::detail
