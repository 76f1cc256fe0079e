#include "runtime/checksum.h"

#include <zlib.h>

#include <array>

#include "io/lines.h"

namespace voxact::detail {
namespace {

/// It follows the content and not the layout, which other safetensors writers choose differently.
std::string checksum_of(const Safetensors& file) {
  constexpr std::array kDTypes{"F16", "BF16", "F32", "F64"};
  const auto crc_of = [](std::initializer_list<std::string_view> parts) {
    uLong crc = 0;
    for (const std::string_view part : parts) {
      if (!part.empty())
        crc = crc32_z(crc, reinterpret_cast<const Bytef*>(part.data()), part.size());
    }
    return crc;
  };
  uLong sum = 0;
  for (const char* const key : {"voxact.graph", "voxact.python"}) {
    if (file.metadata.contains(key)) sum += crc_of({file.metadata.at(key)});
  }
  for (const auto& [name, tensor] : file.tensors) {
    sum += crc_of({name, kDTypes.at(static_cast<std::size_t>(tensor.dtype)), tensor.bytes});
  }
  return std::to_string(sum);
}

}  // namespace

void require_intact(const Safetensors& file, int format_version) {
  const auto stored = file.metadata.find("voxact.crc32");
  if (stored == file.metadata.end()) {
    if (format_version > 1) refuse("it is damaged: it has no checksum; copy or export it again");
  } else if (stored->second != checksum_of(file)) {
    refuse(
        "it is damaged: its weights and graph do not match its checksum; copy or export it again");
  }
}

}  // namespace voxact::detail
