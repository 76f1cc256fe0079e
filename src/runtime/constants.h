// The tensors that a program's passes read, on the device that they run on.
#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "core/fork.h"
#include "ops/copy.h"
#include "ops/training.h"

namespace voxact::detail {

struct Program;

struct Constants {
  /// It outlives the memory that it gave, whichever session brought it.
  std::shared_ptr<Allocator> allocator;
  std::vector<OwnedTensor> tensors;
  /// From live tensors to those of `tensors` that are copies, most for another dtype. Each run
  /// makes them.
  std::vector<Cast> casts;
};

class ConstantsCache {
 public:
  /// For a file, the sessions with one device and allocator share one copy, which goes with the
  /// last of them. For a live program, each has its own.
  std::shared_ptr<const Constants> on(const Context& context, const Program& program);

 private:
  using Key = std::tuple<DeviceType, int, const Allocator*>;

  Mutex mutex_;
  std::map<Key, std::weak_ptr<const Constants>> copies_;
};

}  // namespace voxact::detail
