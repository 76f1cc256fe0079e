// What a program's passes read, on the device that they run on.
#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "core/fork.h"
#include "ops/copy.h"

namespace voxact::detail {

struct Program;

struct Constants {
  struct OfPass {
    OwnedTensor weight;
    Buffer<double> scale;
    Buffer<double> bias;
  };

  /// It outlives the memory that it gave, whichever session brought it.
  std::shared_ptr<Allocator> allocator;
  std::vector<OfPass> passes;
  /// The moments of a norm that changes nothing, for the widest pass.
  Buffer<double> zeros;
  Buffer<double> ones;
};

/// The sessions with one device and allocator share one copy, which goes with the last of them.
class ConstantsCache {
 public:
  std::shared_ptr<const Constants> on(const Context& context, const Program& program);

 private:
  using Key = std::tuple<DeviceType, int, const Allocator*>;

  Mutex mutex_;
  std::map<Key, std::weak_ptr<const Constants>> copies_;
};

}  // namespace voxact::detail
