#include "io/lzf.h"

#include "io/file.h"

namespace voxact::detail {

std::string expand_lzf(std::string_view packed, std::uint64_t size) {
  const auto require = [](bool sound) {
    if (!sound) refuse("its compressed data is damaged");
  };
  const auto next = [&] {
    require(!packed.empty());
    const std::size_t byte = static_cast<unsigned char>(packed.front());
    packed.remove_prefix(1);
    return byte;
  };
  // It grows with what is really there, whatever `size` claims.
  std::string bytes;
  while (!packed.empty() && bytes.size() <= size) {
    // A byte below 32 counts literals. Any other is 3 bits of a length and 5 of a distance back.
    const std::size_t control = next();
    if (control < 32) {
      require(control < packed.size());
      bytes += packed.substr(0, control + 1);
      packed.remove_prefix(control + 1);
      continue;
    }
    const std::size_t length = 2 + (control >> 5) + (control >> 5 == 7 ? next() : 0);
    const std::size_t distance = ((control & 31) << 8) + next() + 1;
    require(distance <= bytes.size());
    for (std::size_t i = 0; i < length; ++i) bytes.push_back(bytes[bytes.size() - distance]);
  }
  require(bytes.size() == size);
  return bytes;
}

}  // namespace voxact::detail
