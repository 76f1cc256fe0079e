// Operators that run a recorded graph on a model's own tensors, forward and backward.
#include <array>
#include <string>
#include <tuple>

#include "operator.h"
#include "options.h"
#include "registry.h"
#include "results.h"
#include "runtime/live_graph.h"

namespace voxact::binding {
namespace {

using detail::Executor;
using detail::LiveGraph;

void live_graph(const Tensor& json, const std::vector<Tensor>& tensors, std::int64_t made) {
  std::vector<TensorView> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) views.push_back(write(tensor, "a weight"));
  hold(made, std::make_shared<LiveGraph>(text_in(json, "the graph"), views,
                                         std::make_shared<std::vector<Tensor>>(tensors)));
}

/// For each tensor whose gradient is wanted: the vector that has it, and where it begins.
Ints live_layout(std::int64_t graph) {
  const auto found = find<std::shared_ptr<LiveGraph>>(graph);
  Ints layout;
  for (const detail::GradientSlot& slot : found->program().gradients.slots)
    layout.insert(layout.end(), {slot.vector, slot.offset});
  return layout;
}

std::shared_ptr<Executor> lease(std::int64_t graph, const Tensor& features, bool allow_tf32) {
  return find<std::shared_ptr<LiveGraph>>(graph)->lease(
      {.context = context_on(read(features, "the features tensor").device),
       .allow_tf32 = allow_tf32});
}

/// Why the graph is not captured on the device of `features`. Empty if it is.
Tensor live_obstacle(std::int64_t graph, const Tensor& features, bool allow_tf32) {
  const GraphChoice choice = lease(graph, features, allow_tf32)->graph_choice();
  return text_tensor(choice.replays ? "" : choice.reason);
}

/// With an id in `run`, that keeps the session for a backward pass. If the graph counts any nodes,
/// the last tensor has the rows and the pairs of each.
std::vector<Tensor> live_forward(std::int64_t graph, const Tensor& coordinates,
                                 const Tensor& features, std::int64_t samples, bool allow_tf32,
                                 std::int64_t run) {
  const std::shared_ptr<Executor> session = lease(graph, features, allow_tf32);
  std::vector<Tensor> results =
      tensors_of(session->forward(read(coordinates, "the coordinates"),
                                  read(features, "the features tensor"), stated_samples(samples)));
  if (const Ints counts = session->fetch_counts(); !counts.empty())
    results.push_back(copy_of("run", make_view(counts.data(), {std::ssize(counts) / 2, 2})));
  if (run != 0) hold(run, session);
  return results;
}

/// `gradients` are matrices, for the differentiable outputs at the positions `present`. The input's
/// gradient has no columns if none reaches it.
std::tuple<Tensor, std::vector<Tensor>> live_backward(std::int64_t run,
                                                      const std::vector<Tensor>& gradients,
                                                      const Ints& present) {
  const auto session = find<std::shared_ptr<Executor>>(run);
  std::vector<std::optional<ConstTensorView>> given(session->program().gradients.seeds.size());
  if (present.size() != gradients.size()) throw InvalidArgument("each gradient needs a position");
  for (std::size_t at = 0; at < present.size(); ++at) {
    if (present[at] < 0 || present[at] >= std::ssize(given))
      throw InvalidArgument("there is no differentiable output " + std::to_string(present[at]));
    given[present[at]] = read(gradients[at], "an output's gradient");
  }
  const Executor::GradientViews found = session->backward(given);
  const Device device = session->options().context.device;
  std::vector<Tensor> vectors;
  for (const ConstTensorView& vector : found.vectors) {
    const std::int64_t size = vector.shape[0];
    const Tensor& copy =
        vectors.emplace_back(new_tensor("backward", std::array{size}, vector.dtype, device));
    detail::copy_matrix(make_view(vector.data, vector.dtype, {1, size}, device),
                        make_view(copy.mutable_data_ptr(), vector.dtype, {1, size}, device),
                        context_on(device));
  }
  const ConstTensorView none = make_view(static_cast<const float*>(nullptr), {0, 0}, device);
  return {copy_of("backward", found.input.value_or(none)), vectors};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def("live_graph(Tensor json, Tensor[] tensors, int new_graph) -> ()");
  library.def("live_layout(int graph) -> int[]");
  library.def("live_obstacle(int graph, Tensor features, bool allow_tf32) -> Tensor");
  library.def(
      "live_forward(int graph, Tensor coordinates, Tensor features, int samples, bool allow_tf32, "
      "int new_run) -> Tensor[]");
  library.def("live_backward(int run, Tensor[] gradients, int[] present) -> (Tensor, Tensor[])");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("live_graph", kOperator<live_graph>);
  library.impl("live_layout", kOperator<live_layout>);
  library.impl("live_obstacle", kOperator<live_obstacle>);
  library.impl("live_forward", kOperator<live_forward>);
  library.impl("live_backward", kOperator<live_backward>);
}

}  // namespace voxact::binding
