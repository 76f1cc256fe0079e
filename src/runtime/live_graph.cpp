#include "runtime/live_graph.h"

#include <mutex>

namespace voxact::detail {

LiveGraph::LiveGraph(std::string_view json, std::span<const TensorView> tensors,
                     std::shared_ptr<void> owner)
    : owner_(std::move(owner)),
      program_(std::make_shared<const Program>(live_program(json, tensors))) {}

std::shared_ptr<Executor> LiveGraph::lease(const SessionOptions& options) {
  struct Lease {
    std::shared_ptr<LiveGraph> graph;
    Sessions::node_type session;

    ~Lease() {
      const std::scoped_lock lock(graph->mutex_);
      graph->idle_.insert(std::move(session));
    }
  };

  const Key key{options.context.stream, options.allow_tf32, options.context.verification};
  const auto lease = std::make_shared<Lease>();
  lease->graph = shared_from_this();
  {
    const std::scoped_lock lock(mutex_);
    lease->session = idle_.extract(key);
  }
  if (lease->session.empty()) {
    Sessions made;
    lease->session = made.extract(made.emplace(key, Executor(program_, options)));
  }
  return {lease, &lease->session.mapped()};
}

}  // namespace voxact::detail
