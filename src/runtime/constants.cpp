#include "runtime/constants.h"

#include <algorithm>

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

  OwnedTensor copy(const OwnedTensor& weight) {
    const TensorView& view = weight.view;
    if (view.data == nullptr || view.device == session_->context().device) return weight;
    OwnedTensor copy =
        new_tensor(view.dtype, {view.shape[0], view.shape[1], view.shape[2]}, *owner_);
    upload(copy.view.data, view.data, weight.memory.size());
    return copy;
  }

  Buffer<double> copy(const std::vector<double>& values) {
    Buffer<double> copy = owner_->allocate<double>(std::ssize(values));
    if (!values.empty()) upload(copy.data(), values.data(), values.size() * sizeof(double));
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
  std::map<const void*, OwnedTensor> weights;
  int widest = 1;
  for (const Pass& pass : program.passes) {
    const auto [weight, is_new] = weights.try_emplace(pass.weight.view.data);
    if (is_new) weight->second = uploader.copy(pass.weight);
    constants.passes.push_back(
        {weight->second, uploader.copy(pass.scale), uploader.copy(pass.bias)});
    widest = std::max(widest, program.graph.nodes[pass.result].channels);
  }
  constants.zeros = uploader.copy(std::vector<double>(widest, 0));
  constants.ones = uploader.copy(std::vector<double>(widest, 1));
  return constants;
}

}  // namespace

std::shared_ptr<const Constants> ConstantsCache::on(const Context& context,
                                                    const Program& program) {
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
