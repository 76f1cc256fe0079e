// Every kernel starts here, so that a call can run or be captured.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <string_view>
#include <type_traits>

#include "core/backend.h"

namespace voxact::detail::gpu {

inline cudaStream_t stream_of(const Backend& backend) {
  return static_cast<cudaStream_t>(backend.context().stream);
}

/// Whether the caller is making a graph of their own from `stream`.
bool is_being_captured(cudaStream_t stream);

struct Launch {
  std::string_view what;  ///< For errors.
  dim3 blocks;
  unsigned threads;
  unsigned shared_bytes = 0;
};

void submit(const void* kernel, const Launch& shape, void** arguments, const Backend& backend);

template <class... Parameters>
void launch(void (*kernel)(Parameters...), const Launch& shape, const Backend& backend,
            std::type_identity_t<Parameters>... arguments) {
  std::array<void*, sizeof...(Parameters)> addresses{&arguments...};
  submit(reinterpret_cast<const void*>(kernel), shape, addresses.data(), backend);
}

}  // namespace voxact::detail::gpu
