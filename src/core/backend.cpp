#include "core/backend.h"

#include <new>

#include "core/checks.h"
#include "core/recording.h"
#include "core/step.h"

namespace voxact::detail {

std::shared_ptr<void> Backend::allocate_bytes(std::size_t bytes) {
  std::string cause = "out of memory";
  try {
    if (auto memory = context_.allocator->allocate(bytes, context_.device, context_.stream))
      return memory;
  } catch (const OutOfMemory& error) {
    cause = error.what();
  } catch (const std::bad_alloc& error) {
    cause += text(" (", error.what(), ")");
  }
  throw OutOfMemory(
      text(operation_, " wanted ", bytes, " bytes on ", context_.device, ": ", cause));
}

void Backend::keyed_counting_pass(const KeyRows& keying, const CountingPass& pass) {
  run(keying, pass.capacity);
  counting_pass(pass);
}

std::unique_ptr<Backend> make_backend(const Context& context, std::string_view operation) {
  auto* const recording = dynamic_cast<Recording*>(context.allocator.get());
  auto backend = recording != nullptr                      ? recording->backend(context)
                 : context.device.type == DeviceType::kCpu ? make_cpu_backend(context)
                                                           : make_cuda_backend(context);
  backend->recording_ = recording;
  backend->operation_ = operation;
  return backend;
}

}  // namespace voxact::detail
