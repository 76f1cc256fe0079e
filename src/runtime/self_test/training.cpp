#include <array>

#include "core/checks.h"
#include "runtime/executor.h"
#include "runtime/self_test/trials.h"

namespace voxact::detail {
namespace {

constexpr int kChannels = 32;

// A residual block and a level below it. The norms' biases keep one ReLU's input above 0 and the
// other's below, since a rounding that crossed 0 would change a gradient by far more than itself.
constexpr std::string_view kBlock = R"("dimension": 3, "channels": 32, "outputs": [16],
"gradients": {"input": true, "outputs": [0], "tensors": [0, 1, 2, 3, 4, 5, 6, 7]}, "nodes": [
  {"op": "points", "inputs": []},
  {"op": "voxelize", "inputs": [0], "stride": [1, 1, 1]},
  {"op": "after", "inputs": [1], "kernel": {"region": "cube", "size": [2], "stride": [2],
   "dilation": [1], "offsets": [], "transposed": false, "generative": false}},
  {"op": "input", "inputs": []},
  {"op": "scatter", "inputs": [3, 0, 1], "match": "cell", "reduction": "mean"},
  {"op": "conv", "inputs": [4, 1, 1], "groups": 1, "weight": "0", "kernel": {"region": "cube",
   "size": [3], "stride": [1], "dilation": [1], "offsets": [], "transposed": false,
   "generative": false}},
  {"op": "batch_norm", "inputs": [5], "parameters": [0.01, 0.25], "measures": true, "scale": "4",
   "bias": "5"},
  {"op": "add", "inputs": [6, 4]},
  {"op": "relu", "inputs": [7], "parameters": [0]},
  {"op": "conv", "inputs": [8, 1, 2], "groups": 1, "weight": "1", "kernel": {"region": "cube",
   "size": [2], "stride": [2], "dilation": [1], "offsets": [], "transposed": false,
   "generative": false}},
  {"op": "batch_norm", "inputs": [9], "parameters": [0.01, 0.25], "measures": true, "scale": "6",
   "bias": "7"},
  {"op": "relu", "inputs": [10], "parameters": [0.25]},
  {"op": "silu", "inputs": [11]},
  {"op": "conv", "inputs": [12, 2, 1], "groups": 1, "weight": "2", "kernel": {"region": "cube",
   "size": [2], "stride": [2], "dilation": [1], "offsets": [], "transposed": true,
   "generative": false}},
  {"op": "cat", "inputs": [13, 8]},
  {"op": "linear", "inputs": [14], "weight": "3"},
  {"op": "gather", "inputs": [15, 1, 0], "match": "cell", "reduction": "sum"}])";

}  // namespace

void try_training(Bench& bench) {
  bench.allow_roundings(4);
  const std::array tensors{bench.features({27, kChannels, kChannels}, -0.125, 0.125),
                           bench.features({8, kChannels, kChannels}, -0.125, 0.125),
                           bench.features({8, kChannels, kChannels}, -0.125, 0.125),
                           bench.features({std::int64_t{2} * kChannels, kChannels}, -0.125, 0.125),
                           bench.features({kChannels}, 0.125, 0.25),
                           bench.features({kChannels}, 2.5, 3),
                           bench.features({kChannels}, 0.125, 0.25),
                           bench.features({kChannels}, -2, -1.5)};
  const auto program = std::make_shared<const Program>(
      live_program(text(R"({"dtype": ")", bench.dtype(), R"(", )", kBlock, "}"), tensors));
  Executor session(program, {bench.context()});
  // The second cloud outgrows the first one's graphs, and the third replays the second's.
  for (const std::int64_t count : {200, 1000, 700}) {
    const std::string cloud = text(" for ", count, " points");
    const TensorView points = bench.points(count, 10);
    const TensorView features = bench.features({count, kChannels});
    bench.keep("the output" + cloud, session.forward(points, features, std::nullopt)[0].features);

    const std::array<std::optional<ConstTensorView>, 1> given{bench.features({count, kChannels})};
    const Executor::GradientViews found = session.backward(given);
    bench.keep("the input's gradient" + cloud, found.input.value_or(ConstTensorView{}));
    for (std::size_t at = 0; at < tensors.size(); ++at) {
      const GradientSlot& slot = program->gradients.slots[at];
      const ConstTensorView& all = found.vectors[slot.vector];
      bench.keep(
          text("the gradient of tensor ", at, cloud),
          make_view(static_cast<const std::byte*>(all.data) + slot.offset * size_of(all.dtype),
                    all.dtype, {1, slot.like.shape[0] * slot.like.strides[0]}, all.device));
    }
  }
}

}  // namespace voxact::detail
