// The only user of CUB's device-wide algorithms. The build wraps CUB and Thrust in a private
// namespace, so none of their state is shared with another library in the process.
#include <cub/device/device_scan.cuh>

#include "launchers.h"
#include "runtime.h"

namespace voxact::detail::gpu {

void launch_inclusive_scan(Row* values, Row count, Backend& backend) {
  if (count == 0) return;
  const auto scan = [&](void* workspace, std::size_t& bytes) {
    check(CUB_NS_QUALIFIER::DeviceScan::InclusiveSum(workspace, bytes, values, values, count,
                                                     stream_of(backend)),
          "a scan");
  };
  std::size_t bytes = 0;
  scan(nullptr, bytes);
  const Buffer<std::byte> workspace = backend.allocate<std::byte>(bytes);
  scan(workspace.data(), bytes);
}

}  // namespace voxact::detail::gpu
