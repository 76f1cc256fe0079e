#include "graph.h"

#include "core/checks.h"
#include "runtime.h"

namespace voxact::detail::gpu {

Graph::Graph(const Backend& backend)
    : graph_(nullptr, {backend.context().device.index}),
      ready_(nullptr, {backend.context().device.index}) {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), "creating a graph");
  graph_.reset(graph);
}

void Graph::add(const void* kernel, const Launch& shape, void** arguments) {
  std::vector<cudaGraphNode_t> finished;
  for (const int node : add_node()) finished.push_back(nodes_[node]);
  const cudaKernelNodeParams parameters{.func = const_cast<void*>(kernel),
                                        .gridDim = shape.blocks,
                                        .blockDim = shape.threads,
                                        .sharedMemBytes = shape.shared_bytes,
                                        .kernelParams = arguments,
                                        .extra = nullptr};
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddKernelNode(&node, graph_.get(), finished.data(), finished.size(), &parameters),
        text("capturing ", shape.what));
  nodes_.push_back(node);
}

void Graph::replay(Backend& backend) {
  if (ready_ == nullptr) {
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiateWithFlags(&ready, graph_.get(), 0), "instantiating a graph");
    ready_.reset(ready);
  }
  check(cudaGraphLaunch(ready_.get(), stream_of(backend)), "launching a graph");
}

}  // namespace voxact::detail::gpu
