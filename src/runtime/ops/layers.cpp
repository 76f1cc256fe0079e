// Convolutions, and linear layers, which are convolutions of size 1.
#include <array>

#include "ops/conv_plan.h"
#include "runtime/backward.h"
#include "runtime/node_reader.h"
#include "runtime/operation.h"
#include "runtime/run.h"
#include "runtime/terms.h"

namespace voxact::detail {
namespace {

/// As [offsets, in, out]; a linear layer has one offset.
TensorView with_offsets(TensorView weight) {
  if (weight.rank == 3) return weight;
  weight.rank = 3;
  weight.shape = {1, weight.shape[0], weight.shape[1]};
  weight.strides = {weight.shape[1] * weight.shape[2], weight.strides[0], weight.strides[1]};
  return weight;
}

class Layer final : public Operation {
 public:
  explicit Layer(NodeReader& reader) {
    reader.node().is("linear") ? read_linear(reader) : read_convolution(reader);
  }

  [[nodiscard]] bool takes_terms(const Node& /*node*/) const override { return true; }

  [[nodiscard]] bool waits(const Node& node, const DeviceTraits& traits) const override {
    const ConvPlan plan = plan_conv({.dtype = node.dtype,
                                     .volume = volume_,
                                     .in_channels = in_channels_ / groups_,
                                     .out_channels = node.channels / groups_,
                                     .groups = groups_},
                                    traits);
    return plan.choice.path == Path::kFallback;
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    const VerifiedMap map = run.maps().windows(pass.operation.value_or(0), run);
    Convolution call = call_of(node.inputs[0], pass.result, run);
    call.epilogue = epilogue_of(pass, run);
    pass.is_measured ? convolve_and_measure(map, call, new_moments(pass.result, run), run.context())
                     : convolve(map, call, run.context());
  }

  void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const override {
    const int index = pass.operation.value_or(0);
    const int input = node.inputs[0];
    const std::optional<int> slot = backward.slot_for(weight_);
    const GradientNeeds needs{.input = backward.wants(input), .weights = slot.has_value()};
    backward.prepare([index, needs](Run& run) {
      prepare_gradients(run.maps().windows(index, run),
                        {needs.input, needs.weights, run.capacity(index)}, run.backend());
    });
    if (slot) {
      const int features = backward.saved(input);
      backward.add({{features, gradient}, {}, [=, this](Run& run) {
                      weight_gradient(run.maps().windows(index, run),
                                      {.features = run.view(features),
                                       .out_gradient = run.view(gradient),
                                       .out = with_offsets(run.gradient_slot(*slot)),
                                       .allow_tf32 = run.allow_tf32(),
                                       .groups = groups_},
                                      run.context());
                    }});
    }
    if (!needs.input) return;
    const std::optional<int> added = backward.take(input);
    const int out = backward.new_like(input);
    backward.add({{gradient, added.value_or(gradient)}, {out}, [=, this](Run& run) {
                    Convolution call = call_of(gradient, out, run);
                    if (added) call.epilogue.residual = run.view(*added);
                    input_gradient(run.maps().windows(index, run), call, run.context());
                  }});
    backward.give(input, out);
  }

 private:
  void read_linear(NodeReader& reader) {
    reader.expect("f");
    in_channels_ = reader.input(0).channels;
    const NodeReader::Tensor weight = reader.weight("weight", {in_channels_, 0});
    weight_ = weight.index;
    reader.make_features_by_row(weight.shape[1]);
  }

  /// The inputs are the features, the sites that they lie on, and the sites that they go to.
  void read_convolution(NodeReader& reader) {
    reader.expect("fss");
    reader.require_on_its_rows();
    Window window = reader.kernel(reader.input(1).stride);
    if (window.lattice) {
      const std::string name = text("the kernel of node ", reader.indices().size());
      window.deltas = list_deltas(*window.lattice, window.dimension(), {name, Device::cpu()});
    }
    volume_ = static_cast<int>(window.deltas.size()) / window.dimension();
    in_channels_ = reader.input(0).channels;
    groups_ = reader.entry()["groups"].whole(1, in_channels_);
    const NodeReader::Tensor weight = reader.weight("weight", {volume_, in_channels_ / groups_, 0});
    weight_ = weight.index;
    reader.make_features(reader.node().inputs[2], weight.shape[2]);
    if (in_channels_ % groups_ != 0 || weight.shape[2] % groups_ != 0)
      reader.entry().fail("has ", groups_, " groups, which do not divide its channels");
  }

  [[nodiscard]] Convolution call_of(int from, int to, const Run& run) const {
    return {.features = run.view(from),
            .weights = with_offsets(run.tensor(weight_)),
            .out = run.view(to),
            .allow_tf32 = run.allow_tf32(),
            .groups = groups_};
  }

  int weight_ = 0;
  int volume_ = 1;
  int in_channels_ = 0;
  int groups_ = 1;
};

constexpr auto kKinds = std::to_array<OperationKind>({
    {"conv", read_as<Layer>},
    {"linear", read_as<Layer>},
});

}  // namespace

OperationKinds layer_operations() { return kKinds; }

}  // namespace voxact::detail
