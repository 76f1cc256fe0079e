#include "runtime/constants.h"

#include <set>

#include "core/checks.h"
#include "runtime/program.h"

namespace voxact::detail {
namespace {

/// Copies to a session's device, into memory that other sessions may go on using.
class Uploader {
 public:
  explicit Uploader(const Context& context)
      : session_(make_backend(context, "Session")),
        // The session's stream may be gone when the memory is freed. The default stream lasts.
        owner_(
            make_backend({.device = context.device, .allocator = context.allocator}, "Session")) {}

  OwnedTensor copy(const OwnedTensor& tensor) {
    if (tensor.view.device == session_->context().device) return tensor;
    OwnedTensor copy{owner_->allocate<std::byte>(tensor.memory.size()), tensor.view};
    copy.view.data = copy.memory.data();
    copy.view.device = session_->context().device;
    upload(copy.view.data, tensor.view.data, tensor.memory.size());
    return copy;
  }

 private:
  /// An allocator may order its memory on either stream: torch's follows the current one, whatever
  /// it is told. After the second wait, any stream may read the copy, or reuse its memory.
  void upload(void* to, const void* from, std::size_t bytes) {
    owner_->wait();
    session_->upload(to, from, bytes);
    session_->wait();
  }

  std::unique_ptr<Backend> session_;
  std::unique_ptr<Backend> owner_;
};

Constants copy_constants(const Program& program, const Context& context) {
  Uploader uploader(context);
  Constants constants;
  constants.allocator = context.allocator;
  for (const OwnedTensor& tensor : program.tensors)
    constants.tensors.push_back(uploader.copy(tensor));
  return constants;
}

Constants bind_live_tensors(const Program& program, const Context& context) {
  const auto backend = make_backend(context, "accelerate");
  Constants constants{context.allocator, program.tensors, {}};
  // Another pass may move these moments before this one's backward pass reads them.
  std::set<std::optional<int>> frozen;
  for (const Node& node : program.graph.nodes) {
    if (node.terms && node.varies && !node.terms->measures)
      frozen.insert({node.terms->mean, node.terms->variance});
  }
  for (std::size_t at = 0; at < program.tensors.size(); ++at) {
    const TensorView& live = program.tensors[at].view;
    Checks("accelerate", context.device).on_device("a weight", live.device);
    const DType dtype = program.graph.tensors[at].dtype.value_or(live.dtype);
    if (dtype == live.dtype && !frozen.contains(static_cast<int>(at))) continue;
    std::int64_t elements = 1;
    for (int axis = 0; axis < live.rank; ++axis) elements *= live.shape[axis];
    OwnedTensor& cast = constants.tensors[at];
    cast = {backend->allocate<std::byte>(elements * size_of(dtype)), packed_like(live, dtype)};
    cast.view.data = cast.memory.data();
    cast.view.device = context.device;
    constants.casts.push_back({live, cast.view});
  }
  return constants;
}

}  // namespace

std::shared_ptr<const Constants> ConstantsCache::on(const Context& context,
                                                    const Program& program) {
  if (program.graph.is_live)
    return std::make_shared<const Constants>(bind_live_tensors(program, context));
  const Key key{context.device.type, context.device.index, context.allocator.get()};
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
    if (auto known = copies_[key].lock()) return known;
  }
  auto made = std::make_shared<const Constants>(copy_constants(program, context));
  const std::scoped_lock lock(mutex_);
  if (auto known = copies_[key].lock()) return known;
  copies_[key] = made;
  return made;
}

}  // namespace voxact::detail
