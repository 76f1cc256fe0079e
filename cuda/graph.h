// A capture as a CUDA graph. It is built node by node: while a stream is being captured, any
// thread of the process that waits for the device gets an error.
#pragma once

#include <memory>
#include <vector>

#include "core/capture.h"
#include "launch.h"
#include "runtime.h"

namespace voxact::detail::gpu {

class Graph final : public Capture {
 public:
  explicit Graph(const Backend& backend);

  std::unique_ptr<Backend> backend(const Context& context) override {
    return make_cuda_backend(context);
  }
  void replay(Backend& backend) override;

  void add(const void* kernel, const Launch& shape, void** arguments);

 private:
  Owned<CUgraph_st, cudaGraphDestroy> graph_;
  Owned<CUgraphExec_st, cudaGraphExecDestroy> ready_;
  std::vector<cudaGraphNode_t> nodes_;
};

}  // namespace voxact::detail::gpu
