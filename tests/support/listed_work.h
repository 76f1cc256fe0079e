// A capture for the CPU, so that what a CUDA graph holds can be tested with no GPU.
#pragma once

#include <functional>
#include <vector>

#include "core/capture.h"

namespace voxact::test {

/// Replays the latest node that is ready first, so that a missing edge shows.
class ListedWork final : public detail::Capture {
 public:
  using Work = std::function<void(detail::Backend&)>;
  /// Sees each step just after it has run.
  using Spy = std::function<void(const detail::Step&)>;

  explicit ListedWork(Spy spy) : spy_(std::move(spy)) {}

  std::unique_ptr<detail::Backend> backend(const Context& context) override;
  void replay(detail::Backend& backend) override;

 private:
  class Lister;

  struct Node {
    Work work;
    std::vector<int> before;
  };

  Spy spy_;
  std::vector<Node> nodes_;
};

}  // namespace voxact::test
