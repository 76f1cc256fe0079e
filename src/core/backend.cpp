#include "core/backend.h"

#include <new>

#include "core/capture.h"
#include "core/checks.h"

namespace voxact::detail {

std::shared_ptr<void> Backend::allocate_bytes(std::size_t bytes) {
  std::string cause = "out of memory";
  try {
    if (auto memory = context_.allocator->allocate(bytes, context_.device, context_.stream)) {
      if (capture() != nullptr) capture()->keep(memory);
      return memory;
    }
  } catch (const OutOfMemory& error) {
    cause = error.what();
  } catch (const std::bad_alloc& error) {
    cause += text(" (", error.what(), ")");
  }
  throw OutOfMemory(
      text(operation_, " wanted ", bytes, " bytes on ", context_.device, ": ", cause));
}

std::unique_ptr<Backend> make_backend(const Context& context, std::string_view operation) {
  auto backend = context.capture != nullptr                ? context.capture->backend(context)
                 : context.device.type == DeviceType::kCpu ? make_cpu_backend(context)
                                                           : make_cuda_backend(context);
  backend->operation_ = operation;
  return backend;
}

}  // namespace voxact::detail
