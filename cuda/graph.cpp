#include "graph.h"

#include <cstdlib>

#include "core/checks.h"
#include "ops/conv_plan.h"
#include "runtime.h"

namespace voxact::detail::gpu {

Graph::Graph(const Backend& backend)
    : graph_(nullptr, {backend.context().device.index}),
      ready_(nullptr, {backend.context().device.index}),
      // Only code that was built for Hopper waits for the earlier kernels by itself.
      overlaps_(CUDART_VERSION >= 13000 && backend.traits().has_wgmma &&
                std::getenv("VOXACT_EARLY") != nullptr) {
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
  const bool early = overlaps_ && shape.start == Start::kEarly && finished.size() == 1;
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddKernelNode(&node, graph_.get(), finished.data(), early ? 0 : finished.size(),
                               &parameters),
        text("capturing ", shape.what));
  if (early) add_early_edge(finished[0], node);
  nodes_.push_back(node);
}

void Graph::add_early_edge([[maybe_unused]] cudaGraphNode_t from,
                           [[maybe_unused]] cudaGraphNode_t to) {
#if CUDART_VERSION >= 13000
  cudaGraphEdgeData edge = {};
  edge.from_port = cudaGraphKernelNodePortProgrammatic;
  edge.type = cudaGraphDependencyTypeProgrammatic;
  check(cudaGraphAddDependencies(graph_.get(), &from, &to, &edge, 1), "ordering a graph's kernels");
#endif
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
