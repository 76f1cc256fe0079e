#include "runtime/passes.h"

#include <algorithm>

#include "ops/function_steps.h"
#include "voxact/normalization.h"
#include "voxact/pool.h"

namespace voxact::detail {
namespace {

Reduction reduction_of(Combine combine) {
  return combine == Combine::kMean  ? Reduction::kMean
         : combine == Combine::kMax ? Reduction::kMax
                                    : Reduction::kSum;
}

}  // namespace

void fit_slots(Slots& slots, const Program& program, const RunMaps& maps, const OwnedTensor& input,
               Backend& backend) {
  slots.resize(program.slots.size());
  for (std::size_t at = 0; at < slots.size(); ++at) {
    const Slot slot = program.slots[at];
    const std::int64_t bytes =
        (maps.bound(slot.rows) + std::int64_t{1}) * slot.width * size_of(program.graph.info.dtype);
    if (slot.is_input) slots[at] = input.memory;
    if (bytes <= slots[at].size()) continue;
    slots[at] = {};
    // With room to spare, so that a stream of like clouds soon stops growing it. Some passes read
    // rows past the count, though no result depends on them.
    slots[at] = backend.allocate_zeros<std::byte>(bytes + bytes / 8);
  }
}

TensorView features_of(int node, std::int64_t rows, const Program& program, const Slots& slots,
                       Device device) {
  const Place place = program.places[node];
  const DType dtype = program.graph.info.dtype;
  const Matrix whole{slots[place.slot].data(), dtype, place.pitch};
  TensorView found = make_view(whole.from_column(place.column).data, dtype,
                               {rows, program.graph.nodes[node].channels}, device);
  found.strides[0] = place.pitch;
  return found;
}

void Passes::queue() const {
  for (std::size_t at = 0; at < program.passes.size(); ++at)
    queue(program.passes[at], constants.passes[at]);
}

TensorView Passes::view(int node, int spare_rows) const {
  return features_of(node, maps.bound(program.graph.nodes[node].rows) + spare_rows, program, slots,
                     backend.context().device);
}

Epilogue Passes::epilogue(const Pass& pass, const Constants::OfPass& own) const {
  Epilogue terms;
  if (own.scale.size() > 0) {
    terms.scale = make_view(own.scale.data(), {own.scale.size()}, backend.context().device);
    terms.bias = make_view(own.bias.data(), {own.bias.size()}, backend.context().device);
  }
  if (pass.residual) terms.residual = view(*pass.residual);
  if (pass.slope) {
    terms.activation = *pass.slope == 0 ? Activation::kRelu : Activation::kLeakyRelu;
    terms.negative_slope = *pass.slope;
  }
  return terms;
}

void Passes::queue(const Pass& pass, const Constants::OfPass& own) const {
  const Epilogue terms = epilogue(pass, own);
  if (!pass.operation) return normalize_rows(pass, terms);
  const Node& node = program.graph.nodes[*pass.operation];
  const auto convolution = [&](int from, int onto, const KernelShape& shape) {
    convolve(maps.windows(from, onto, shape, backend),
             {.features = view(pass.source),
              .weights = own.weight.view,
              .out = view(pass.result),
              .epilogue = terms,
              .allow_tf32 = allow_tf32,
              .groups = node.groups},
             backend.context());
  };
  switch (node.op) {
    case Op::kInput: return apply(Function::kCopy, node, input, input, view(pass.result));
    case Op::kFunction:
      return apply(node.function->kind, node, view(node.inputs.front()), view(node.inputs.back()),
                   view(pass.result));
    case Op::kConv: return convolution(node.inputs[1], node.inputs[2], node.kernel);
    case Op::kLinear: return convolution(node.rows, node.rows, {.size = 1});
    case Op::kInstanceNorm: return normalize_samples(pass, node, terms);
    default: return move_rows(pass, node);
  }
}

void Passes::apply(Function function, const Node& node, const ConstTensorView& first,
                   const ConstTensorView& second, const TensorView& out) const {
  const auto spread = [](const ConstTensorView& operand) {
    return ConstMatrix{operand.data, operand.dtype, operand.strides[0],
                       operand.shape[1] > 1 ? 1 : 0};
  };
  const auto channels = static_cast<int>(std::max(first.shape[1], out.shape[1]));
  const FunctionCall call{function,
                          node.parameters,
                          spread(first),
                          spread(second),
                          as_matrix(out),
                          channels,
                          maps.rows(node.rows, backend).count};
  const auto run = [&]<class T>(T /*zero*/) {
    is_across(function) ? backend.run(MapRows<T>{call}, out.shape[0])
                        : backend.run(MapElements<T>{call}, out.shape[0] * channels);
  };
  out.dtype == DType::kFloat64 ? run(0.0) : run(0.0F);
}

/// An epilogue alone is a norm whose moments change nothing.
void Passes::normalize_rows(const Pass& pass, Epilogue terms) const {
  const TensorView source = view(pass.source);
  TensorView columns = view(pass.result);
  columns.data = as_matrix(columns).from_column(pass.column).data;
  columns.shape[1] = source.shape[1];
  terms.mean = make_view(constants.zeros.data(), {source.shape[1]}, source.device);
  terms.variance = make_view(constants.ones.data(), {source.shape[1]}, source.device);
  normalize({.features = source, .terms = terms}, columns, std::nullopt, backend.context());
}

void Passes::normalize_samples(const Pass& pass, const Node& node, const Epilogue& terms) const {
  const TensorView out = view(pass.result);
  const IndexMap& samples = maps.samples(node.rows, backend);
  Normalization norm{view(pass.source), samples, terms};
  const std::int64_t cells = samples.target_rows() * node.channels;
  const OwnedTensor mean = new_tensor(accumulator_of(out.dtype), {cells}, backend);
  const OwnedTensor variance = new_tensor(accumulator_of(out.dtype), {cells}, backend);
  measure_moments(norm, {mean.view, variance.view}, backend.context());
  norm.terms.mean = mean.view;
  norm.terms.variance = variance.view;
  norm.terms.epsilon = node.parameters[0];
  normalize(norm, out, std::nullopt, backend.context());
}

void Passes::move_rows(const Pass& pass, const Node& node) const {
  const bool spare = node.op != Op::kPool || (node.along_links && backend.capture() != nullptr);
  const int spare_rows = spare ? 1 : 0;
  const Pooling pooling{view(node.inputs[0], spare_rows), view(pass.result, spare_rows),
                        reduction_of(node.combine)};
  if (node.along_links) {
    pool(maps.window_links_of(pass.operation.value_or(0)), pooling, backend.context());
  } else if (node.op == Op::kPool) {
    pool(maps.windows(node.inputs[1], node.inputs[2], node.kernel, backend), pooling,
         backend.context());
  } else {
    pool(maps.links(node, backend), pooling, backend.context());
  }
}

}  // namespace voxact::detail
