// Norms across rows, and the other parts of an epilogue.
#include <array>

#include "runtime/backward.h"
#include "runtime/node_reader.h"
#include "runtime/operation.h"
#include "runtime/run.h"
#include "runtime/terms.h"

namespace voxact::detail {
namespace {

/// It only says what its terms are. runtime/terms.cpp runs and differentiates them.
class Part final : public Operation {
 public:
  explicit Part(NodeReader& reader) {
    reader.expect("f");
    reader.make_features_by_row(reader.input(0).channels);
    Node& node = reader.node();
    Terms& terms = node.terms.emplace();
    if (node.is("relu")) {
      terms.slope = reader.parameters(1)[0];
      return;
    }
    terms.scale = vector(reader, "scale");
    terms.bias = vector(reader, "bias");
    if (node.is("batch_norm")) read_moments(reader, terms);
  }

 private:
  static std::optional<int> vector(NodeReader& reader, const std::string& key) {
    if (!reader.entry().has(key) && reader.graph().is_live) return std::nullopt;
    return reader.tensor(key, {reader.node().channels}).index;
  }

  static void read_moments(NodeReader& reader, Terms& terms) {
    const Json& entry = reader.entry();
    if (!reader.graph().is_live) entry.fail("is a batch norm, which a file holds as an affine map");
    const auto [epsilon, momentum, unused] = reader.parameters(2);
    terms.mean = vector(reader, "mean");
    terms.variance = vector(reader, "variance");
    terms.epsilon = epsilon;
    terms.measures = entry.has("measures") && entry["measures"].flag();
    if (momentum >= 0) terms.momentum = momentum;
    if (entry.has("batches")) terms.batches = reader.tensor("batches", {}).index;
    if (terms.mean.has_value() != terms.variance.has_value() || !terms.has_moments())
      entry.fail("needs a mean and a variance");
    reader.node().by_row = !terms.measures;
  }
};

class InstanceNorm final : public Operation {
 public:
  explicit InstanceNorm(NodeReader& reader)
      : epsilon_(reader.parameters(1)[0]), is_live_(reader.graph().is_live) {
    const bool of_points = reader.node().inputs.size() < 2;
    reader.expect(of_points ? "f" : "fs");
    if (of_points) reader.samples();
    if (!of_points && !reader.input(1).is("samples"))
      reader.entry().fail("needs samples as its input 1");
    reader.make_features(reader.input(0).coordinates, reader.input(0).channels);
    if (epsilon_ < 0) reader.entry().fail("has a negative epsilon");
  }

  /// It uses the epilogue's mean and variance, which a live norm after it would need too.
  [[nodiscard]] bool takes_terms(const Node& /*node*/) const override { return !is_live_; }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    const IndexMap& samples = samples_of(node, run);
    const std::int64_t cells = samples.target_rows() * node.channels;
    Kept& moments = run.kept<Kept>(pass.operation.value_or(0)).emplace();
    for (OwnedTensor& moment : moments)
      moment = new_tensor(accumulator_of(node.dtype), {cells}, run.backend());
    measure_moments({run.view(node.inputs[0]), samples}, {moments[0].view, moments[1].view},
                    run.context());
    normalize(norm_of(pass, epilogue_of(pass, run), run), run.view(pass.result), std::nullopt,
              run.context());
  }

  void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const override {
    const int input = node.inputs[0];
    const int out = backward.new_like(input);
    backward.add(
        {{gradient, input}, {out}, [=, this](Run& run) {
           const Normalization norm = norm_of(pass, {}, run);
           const ConstTensorView mean = norm.terms.mean.value_or(ConstTensorView());
           const OwnedTensor sums = new_tensor(mean.dtype, {2, mean.shape[0]}, run.backend());
           sum_norm_gradients(norm, {run.view(gradient)}, sums.view, run.context());
           norm_gradients(norm, {run.view(gradient)}, {sums.view, run.view(out)}, run.context());
         }});
    backward.give(input, out);
  }

 private:
  using Kept = std::array<OwnedTensor, 2>;

  static const IndexMap& samples_of(const Node& node, Run& run) {
    const int samples = node.inputs.size() > 1 ? node.inputs[1] : run.graph().samples.value_or(0);
    return run.maps().samples(samples, node.rows, run.backend());
  }

  [[nodiscard]] Normalization norm_of(const Pass& pass, Epilogue terms, Run& run) const {
    const int index = pass.operation.value_or(0);
    const Node& node = run.node(index);
    const Kept moments = run.kept<Kept>(index).value_or(Kept());
    terms.mean = moments[0].view;
    terms.variance = moments[1].view;
    terms.epsilon = epsilon_;
    return {run.view(node.inputs[0]), samples_of(node, run), terms};
  }

  double epsilon_;
  bool is_live_;
};

constexpr auto kKinds = std::to_array<OperationKind>({
    {"affine", read_as<Part>},
    {"batch_norm", read_as<Part>},
    {"relu", read_as<Part>},
    {"instance_norm", read_as<InstanceNorm>},
});

}  // namespace

OperationKinds norm_operations() { return kKinds; }

}  // namespace voxact::detail
