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
  void signal() override;
  void download_early(void* to, const void* from, std::size_t bytes, Backend& backend) override;

  void add(const void* kernel, const Launch& shape, void** arguments);

 private:
  /// The nodes that a new one follows.
  std::vector<cudaGraphNode_t> next_dependencies();

  Owned<CUevent_st, cudaEventDestroy> signal_;
  /// Beside the stream that the graph runs on, where a copy would wait for all of it.
  Owned<CUstream_st, cudaStreamDestroy> side_;
  Owned<CUgraph_st, cudaGraphDestroy> graph_;
  Owned<CUgraphExec_st, cudaGraphExecDestroy> ready_;
  std::vector<cudaGraphNode_t> nodes_;
};

}  // namespace voxact::detail::gpu
