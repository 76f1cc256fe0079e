// The container of a model: a JSON header, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "voxact/tensor.h"

namespace voxact::detail {

/// Dense and floating. Its bytes lie in the file's, at any alignment.
struct StoredTensor {
  DType dtype;
  std::vector<std::int64_t> shape;
  std::string_view bytes;

  [[nodiscard]] std::int64_t elements() const;
  [[nodiscard]] double at(std::int64_t index) const;
};

struct Safetensors {
  std::map<std::string, std::string> metadata;
  std::map<std::string, StoredTensor> tensors;
};

/// Refuses a file whose tensors do not fill its data exactly. It calls `admit` on the metadata
/// first, so that a file of another kind or version is refused as that.
Safetensors parse_safetensors(std::string_view bytes,
                              void (*admit)(const std::map<std::string, std::string>&));

}  // namespace voxact::detail
