#include "core/backend.h"

namespace voxact::detail {

std::unique_ptr<Backend> make_backend(const Context& context) {
  return context.device.type == DeviceType::kCpu ? make_cpu_backend(context)
                                                 : make_cuda_backend(context);
}

}  // namespace voxact::detail
