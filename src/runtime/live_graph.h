// A graph on the caller's own tensors, and the sessions that run it.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <tuple>

#include "core/fork.h"
#include "runtime/executor.h"

namespace voxact::detail {

class VOXACT_API LiveGraph : public std::enable_shared_from_this<LiveGraph> {
 public:
  /// `owner` keeps the memory of `tensors`.
  LiveGraph(std::string_view json, std::span<const TensorView> tensors,
            std::shared_ptr<void> owner);

  [[nodiscard]] const Program& program() const { return *program_; }

  /// An idle session, or a new one. It holds one forward pass, and is idle again once it is
  /// dropped.
  std::shared_ptr<Executor> lease(const SessionOptions& options);

 private:
  /// A session serves one stream, which also orders its next run after the copies of its results.
  using Key = std::tuple<void*, bool, Verification>;
  using Sessions = std::multimap<Key, Executor>;

  std::shared_ptr<void> owner_;
  std::shared_ptr<const Program> program_;
  Mutex mutex_;
  Sessions idle_;
};

}  // namespace voxact::detail
