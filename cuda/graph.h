// A recording as a CUDA graph. It is built node by node: while a stream is being captured, any
// thread of the process that waits for the device gets an error.
#pragma once

#include <memory>
#include <vector>

#include "core/recording.h"
#include "launch.h"

namespace voxact::detail::gpu {

class Graph final : public Recording {
 public:
  explicit Graph(const Backend& backend);

  std::unique_ptr<Backend> backend(const Context& context) override {
    return make_cuda_backend(context);
  }
  void replay(Backend& backend) override;

  void add(const void* kernel, const Launch& shape, void** arguments);

 private:
  std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph_{nullptr, cudaGraphDestroy};
  std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)> ready_{nullptr,
                                                                          cudaGraphExecDestroy};
  std::vector<cudaGraphNode_t> nodes_;
};

}  // namespace voxact::detail::gpu
