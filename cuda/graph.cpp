#include "graph.h"

#include "core/checks.h"
#include "runtime.h"

namespace voxact::detail::gpu {

Graph::Graph(const Backend& backend)
    : signal_(nullptr, {backend.context().device.index}),
      side_(nullptr, {backend.context().device.index}),
      graph_(nullptr, {backend.context().device.index}),
      ready_(nullptr, {backend.context().device.index}) {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), "creating a graph");
  graph_.reset(graph);
}

std::vector<cudaGraphNode_t> Graph::next_dependencies() {
  std::vector<cudaGraphNode_t> finished;
  for (const int node : add_node()) finished.push_back(nodes_[node]);
  return finished;
}

void Graph::add(const void* kernel, const Launch& shape, void** arguments) {
  const std::vector<cudaGraphNode_t> finished = next_dependencies();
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

void Graph::signal() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  signal_.reset(event);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  side_.reset(stream);
  const std::vector<cudaGraphNode_t> finished = next_dependencies();
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddEventRecordNode(&node, graph_.get(), finished.data(), finished.size(), event),
        "capturing an event");
  nodes_.push_back(node);
}

void Graph::download_early(void* to, const void* from, std::size_t bytes, Backend& /*backend*/) {
  check(cudaEventSynchronize(signal_.get()), "waiting for the GPU");
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, side_.get()),
        "copying from the GPU");
  check(cudaStreamSynchronize(side_.get()), "waiting for the GPU");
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
