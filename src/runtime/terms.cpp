#include "runtime/terms.h"

#include "runtime/backward.h"
#include "runtime/run.h"

namespace voxact::detail {
namespace {

/// All but the residual, which a gradient does not read.
Epilogue vectors_and_activation(const Pass& pass, Run& run) {
  const Terms& terms = pass.terms;
  const auto vector = [&](std::optional<int> tensor) -> std::optional<ConstTensorView> {
    if (!tensor) return std::nullopt;
    return run.tensor(*tensor);
  };
  Epilogue epilogue{.mean = vector(terms.mean),
                    .variance = vector(terms.variance),
                    .epsilon = terms.epsilon,
                    .scale = vector(terms.scale),
                    .bias = vector(terms.bias)};
  if (terms.measures) {
    epilogue.mean = run.moments(pass.source)[0].view;
    epilogue.variance = run.moments(pass.source)[1].view;
  }
  if (terms.slope) {
    epilogue.activation = *terms.slope == 0 ? Activation::kRelu : Activation::kLeakyRelu;
    epilogue.negative_slope = *terms.slope;
  }
  return epilogue;
}

void measure(const Pass& pass, Run& run) {
  const Row* const count = run.count(pass.source);
  // A convolution has done it on its way.
  if (run.moments(pass.source).empty())
    measure_batch({run.view(pass.source), count}, new_moments(pass.source, run), run.backend());
  const Terms& terms = pass.terms;
  if (!terms.mean || !terms.variance) return;
  const std::vector<OwnedTensor>& moments = run.moments(pass.source);
  run.updates().push_back(
      {.mean = moments[0].view,
       .variance = moments[1].view,
       .count = count,
       .running = {run.tensor(*terms.mean), run.tensor(*terms.variance)},
       .momentum = terms.momentum,
       .batches = terms.batches ? std::optional(run.tensor(*terms.batches)) : std::nullopt});
}

/// The values that the gradient of a pass's terms reads and writes.
struct TermGradients {
  int gradient;
  int features;
  std::optional<int> result = std::nullopt;
  std::optional<int> added = std::nullopt;
  std::optional<int> of_features = std::nullopt;
  std::optional<int> of_residual = std::nullopt;
  std::optional<int> scale_slot = std::nullopt;
  std::optional<int> bias_slot = std::nullopt;

  void queue(const Pass& pass, Run& run) const {
    const auto view = [&](std::optional<int> value) {
      return value ? std::optional(run.view(*value)) : std::nullopt;
    };
    const auto slot = [&](std::optional<int> index) {
      return index ? std::optional(run.gradient_slot(*index)) : std::nullopt;
    };
    Epilogue terms = vectors_and_activation(pass, run);
    // The result stands for the features, and holds the bias already.
    if (pass.operation) terms.bias = std::nullopt;
    batch_norm_gradients({run.view(features), run.count(gradient), terms},
                         {.result = {run.view(gradient), view(result)},
                          .measured = pass.terms.measures,
                          .added = view(added),
                          .features = view(of_features),
                          .residual = view(of_residual),
                          .scale = slot(scale_slot),
                          .bias = slot(bias_slot)},
                         run.backend());
  }
};

std::vector<int> present(std::initializer_list<std::optional<int>> values) {
  std::vector<int> found;
  for (const std::optional<int> value : values) {
    if (value) found.push_back(*value);
  }
  return found;
}

}  // namespace

Epilogue epilogue_of(const Pass& pass, Run& run) {
  Epilogue epilogue = vectors_and_activation(pass, run);
  if (pass.terms.residual) epilogue.residual = run.view(*pass.terms.residual);
  return epilogue;
}

Moments new_moments(int value, Run& run) {
  const Node& node = run.node(value);
  std::vector<OwnedTensor>& moments = run.moments(value);
  while (moments.size() < 2)
    moments.push_back(new_tensor(accumulator_of(node.dtype), {node.channels}, run.backend()));
  return {moments[0].view, moments[1].view};
}

void apply_terms(const Pass& pass, Run& run) {
  if (pass.terms.measures) measure(pass, run);
  repeat_terms(pass, pass.result, run);
}

void repeat_terms(const Pass& pass, int out, Run& run) {
  const TensorView source = run.view(pass.source);
  TensorView columns = run.view(out);
  columns.data = as_matrix(columns).from_column(pass.column).data;
  columns.shape[1] = source.shape[1];
  normalize_batch({source, run.count(out), epilogue_of(pass, run)}, columns, run.backend());
}

std::optional<int> derive_terms(const Pass& pass, int gradient, Backward& backward) {
  const Terms& terms = pass.terms;
  const bool wants_features = backward.wants(pass.operation.value_or(pass.source));
  const bool changes = terms.has_moments() || terms.scale || terms.slope;
  TermGradients own{.gradient = gradient,
                    .features = gradient,
                    .scale_slot = backward.slot_for(terms.scale),
                    .bias_slot = backward.slot_for(terms.bias)};
  if (terms.slope && (pass.operation || terms.residual)) own.result = pass.result;
  if (pass.operation) {
    own.features = own.result.value_or(gradient);
  } else if (terms.measures || own.scale_slot || (terms.slope && !own.result)) {
    own.features = pass.source;
  }

  const bool wants_residual = terms.residual && backward.wants(*terms.residual);
  if (wants_features && changes) {
    // With no activation, the residual takes the result's gradient as it is.
    const bool is_kept = (wants_residual && !terms.slope) || own.features == gradient;
    own.of_features = is_kept ? backward.new_like(gradient) : backward.in_place_of(gradient);
    if (!pass.operation) own.added = backward.take(pass.source);
  }
  const int inner = own.of_features.value_or(gradient);
  if (terms.residual && wants_residual) {
    const bool is_inner = own.of_features && !own.added && !terms.has_moments() && !terms.scale;
    if (terms.slope && !is_inner) own.of_residual = backward.new_like(gradient);
    backward.give(*terms.residual, own.of_residual.value_or(terms.slope ? inner : gradient));
  }
  if (own.of_features || own.of_residual || own.scale_slot || own.bias_slot) {
    backward.add({present({gradient, own.features, own.result, own.added}),
                  present({own.of_features, own.of_residual}),
                  [pass, own](Run& run) { own.queue(pass, run); }});
  }
  if (!wants_features) return std::nullopt;
  if (!pass.operation) backward.give(pass.source, inner);
  return inner;
}

}  // namespace voxact::detail
