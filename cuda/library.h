// What the calls to cuBLAS and cuSPARSE share.
#pragma once

#include <dlfcn.h>
#include <library_types.h>

#include <array>
#include <map>
#include <mutex>

#include "core/backend.h"
#include "core/checks.h"

namespace voxact::detail::gpu {

/// A shared library that stays loaded.
class Library {
 public:
  /// Prefers a version that the process has already, such as torch's.
  explicit Library(std::initializer_list<const char*> names) : name_(*names.begin()) {
    for (const int mode : {RTLD_NOLOAD, 0}) {
      for (const char* name : names) {
        if (handle_ == nullptr) handle_ = dlopen(name, RTLD_LAZY | RTLD_LOCAL | mode);
      }
    }
    if (handle_ == nullptr) {
      throw DeviceError(text("the fallback path needs ", name_,
                             ", which could not be loaded; add its folder to LD_LIBRARY_PATH"));
    }
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* const address = dlsym(handle_, symbol);
    if (address == nullptr) throw DeviceError(text(name_, " has no ", symbol, "; it is too old"));
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* name_;
  void* handle_ = nullptr;
};

#define VOXACT_FIND(symbol) decltype(&(symbol)) symbol##_ = library.find<decltype(symbol)>(#symbol)

template <class Api>
const Api& loaded() {
  static const Api kInstance;
  return kInstance;
}

/// The library's one handle for the back end's device. Handles last as long as the process: CUDA
/// may be gone by the time statics are destroyed.
template <class Api>
typename Api::Handle handle_for(const Backend& backend) {
  static std::mutex mutex;
  static std::map<int, typename Api::Handle> handles;
  const std::scoped_lock lock(mutex);
  auto& handle = handles[backend.context().device.index];
  if (handle == nullptr) handle = loaded<Api>().open();
  return handle;
}

/// Memory for one call, aligned as `cudaMalloc`'s is, which both libraries assume.
class Workspace {
 public:
  Workspace(std::size_t bytes, Backend& backend)
      : memory_(backend.allocate<std::byte>(
            bytes == 0 ? 0 : static_cast<std::int64_t>(bytes + kAlignment))) {}

  [[nodiscard]] void* data() const {
    const auto address = reinterpret_cast<std::uintptr_t>(memory_.data());
    return memory_.data() + (round_up(address, kAlignment) - address);
  }

 private:
  static constexpr std::size_t kAlignment = 256;

  Buffer<std::byte> memory_;
};

inline cudaDataType data_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

/// The address of 0 or 1 in `dtype`, as both libraries take their factors.
inline const void* factor(int value, DType dtype) {
  static constexpr std::array kFloats{0.0F, 1.0F};
  static constexpr std::array kDoubles{0.0, 1.0};
  if (dtype == DType::kFloat64) return &kDoubles.at(value);
  return &kFloats.at(value);
}

}  // namespace voxact::detail::gpu
