// What a program's passes read, on the device that they run on.
#pragma once

#include <map>
#include <memory>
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

  std::vector<OfPass> passes;
  /// The moments of a norm that changes nothing, for the widest pass.
  Buffer<double> zeros;
  Buffer<double> ones;
};

/// The sessions on one device share one copy, which goes with the last of them.
class ConstantsCache {
 public:
  std::shared_ptr<const Constants> on(Device device, const Program& program);

 private:
  Mutex mutex_;
  std::map<int, std::weak_ptr<const Constants>> copies_;  ///< By GPU; -1 is the CPU.
};

}  // namespace voxact::detail
