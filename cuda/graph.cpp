#include "graph.h"

#include <cstdlib>

#include "core/checks.h"
#include "ops/conv_plan.h"
#include "runtime.h"

namespace voxact::detail::gpu {

Graph::Graph(const Backend& backend)
    : Recording(backend.context().allocator),
      overlaps_(CUDART_VERSION >= 12030 && backend.traits().overlaps_kernels &&
                !getenv("X_NO_PDL")) {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), "creating a graph");
  graph_.reset(graph);
}

void Graph::add(const void* kernel, const Launch& shape, void** arguments) {
  const Predecessors before = add_node();
  std::vector<cudaGraphNode_t> finished;
  finished.reserve(before.admitted.size() + 1);
  for (const int node : before.admitted) finished.push_back(nodes_[node]);
  const bool follows = before.previous != kNoNode;
  const bool overlap = follows && overlaps_ && (finished.empty() || !getenv("X_PURE_PDL"));
  if (follows && !overlap) finished.push_back(nodes_[before.previous]);
  const cudaKernelNodeParams parameters{.func = const_cast<void*>(kernel),
                                        .gridDim = shape.blocks,
                                        .blockDim = shape.threads,
                                        .sharedMemBytes = shape.shared_bytes,
                                        .kernelParams = arguments,
                                        .extra = nullptr};
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddKernelNode(&node, graph_.get(), finished.data(), finished.size(), &parameters),
        text("recording ", shape.what));
  if (overlap) add_overlap(nodes_[before.previous], node);
  nodes_.push_back(node);
}

void Graph::add_overlap([[maybe_unused]] cudaGraphNode_t from,
                        [[maybe_unused]] cudaGraphNode_t to) {
#if CUDART_VERSION >= 12030
  cudaGraphEdgeData edge = {};
  edge.from_port = cudaGraphKernelNodePortProgrammatic;
  edge.type = cudaGraphDependencyTypeProgrammatic;
#if CUDART_VERSION >= 13000
  check(cudaGraphAddDependencies(graph_.get(), &from, &to, &edge, 1), "recording an edge");
#else
  check(cudaGraphAddDependencies_v2(graph_.get(), &from, &to, &edge, 1), "recording an edge");
#endif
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
