#include "runtime/checksum.h"

#include <zlib.h>

#include <array>

#include "io/lines.h"

namespace voxact::detail {
namespace {

/// It follows the content and not the layout, which other safetensors writers choose differently.
std::string checksum_of(const Safetensors& file) {
  constexpr std::array kDTypes{"F16", "BF16", "F32", "F64"};
  uLong sum = 0;
  const auto add = [&](std::string_view bytes) {
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  };
  for (const char* const key : {"voxact.graph", "voxact.python"}) {
    if (file.metadata.contains(key)) add(file.metadata.at(key));
  }
  for (const auto& [name, tensor] : file.tensors) {
    add(kDTypes.at(static_cast<std::size_t>(tensor.dtype)));
    add(tensor.bytes);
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
