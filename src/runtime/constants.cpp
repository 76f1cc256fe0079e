#include "runtime/constants.h"

#include <algorithm>

#include "runtime/program.h"

namespace voxact::detail {
namespace {

Constants copy_constants(const Program& program, Backend& backend) {
  Constants constants;
  std::map<const void*, OwnedTensor> weights;
  int widest = 1;
  for (const Pass& pass : program.passes) {
    const TensorView& weight = pass.weight.view;
    const auto [copy, is_new] = weights.try_emplace(weight.data, pass.weight);
    if (is_new && weight.data != nullptr && backend.context().device != weight.device) {
      copy->second =
          new_tensor(weight.dtype, {weight.shape[0], weight.shape[1], weight.shape[2]}, backend);
      backend.upload(copy->second.view.data, weight.data, pass.weight.memory.size());
    }
    constants.passes.push_back(
        {copy->second, backend.to_device(pass.scale), backend.to_device(pass.bias)});
    widest = std::max(widest, program.graph.nodes[pass.result].channels);
  }
  constants.zeros = backend.allocate_zeros<double>(widest);
  constants.ones = backend.to_device(std::vector<double>(widest, 1));
  // After this wait, any stream may read them.
  backend.fetch(constants.ones.data());
  return constants;
}

}  // namespace

std::shared_ptr<const Constants> ConstantsCache::on(Device device, const Program& program) {
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<const Constants>& known =
      copies_[device.type == DeviceType::kCpu ? -1 : device.index];
  if (auto constants = known.lock()) return constants;
  // No session's stream or allocator would be sure to outlive the other sessions.
  const auto constants = std::make_shared<const Constants>(
      copy_constants(program, *make_backend({device}, "Session")));
  known = constants;
  return constants;
}

}  // namespace voxact::detail
