#include "runtime/executor.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/checks.h"
#include "voxact/normalization.h"
#include "voxact/pool.h"

namespace voxact::detail {
namespace {

constexpr RowFunction kConvert{"convert"};

ConstTensorView vector_of(const std::vector<double>& values) {
  return make_view(values.data(), {std::ssize(values)});
}

Reduction reduction_of(Combine combine) {
  return combine == Combine::kMean  ? Reduction::kMean
         : combine == Combine::kMax ? Reduction::kMax
                                    : Reduction::kSum;
}

}  // namespace

Executor::Executor(std::shared_ptr<const Program> program, const SessionOptions& options)
    : program_(std::move(program)),
      max_points_(options.max_points),
      slots_(program_->slots.size()) {
  if (options.context.device.type != DeviceType::kCpu) {
    throw InvalidArgument(
        text("Session: exported models run only on the CPU, not on ", options.context.device));
  }
  if (options.max_points.value_or(0) < 0) throw InvalidArgument("Session: max_points is negative");
  backend_ = make_backend(options.context, "run");
}

void Executor::check(const ConstTensorView& coordinates, const ConstTensorView& features) const {
  const Checks checks("run", backend_->context().device);
  const ModelInfo& info = graph().info;
  checks.tensor("the coordinates", coordinates, 2, "[points, 1 + dimension]");
  const std::int64_t points = coordinates.shape[0];
  checks.shaped("the coordinates", coordinates, {points, 1 + info.dimension},
                "[points, 1 + dimension]");
  checks.shaped("the features", features, {points, info.channels}, "[points, channels]");
  checks.floating("the features", features);
  const std::int64_t most = std::min(max_points_.value_or(kMaxRows), kMaxRows);
  if (points > most) checks.fail("got ", points, " points, but this session takes at most ", most);
}

std::vector<Output> Executor::run(const ConstTensorView& coordinates,
                                  const ConstTensorView& features) {
  check(coordinates, features);
  maps_.reset();
  try {
    maps_ = std::make_unique<RunMaps>(graph(), coordinates, *backend_);
    fit_slots();
    for (const Pass& pass : program_->passes) run_pass(pass, features);
    return outputs();
  } catch (const OutOfMemory&) {
    // What this cloud made them grow to may be what the next one lacks.
    maps_.reset();
    std::ranges::fill(slots_, Buffer<std::byte>());
    throw;
  }
}

std::vector<Output> Executor::outputs() {
  std::vector<Output> outputs;
  for (const int output : graph().outputs) {
    const int where = graph().nodes[output].coordinates;
    const Node& rows = graph().nodes[where];
    outputs.push_back(
        {view(output), maps_->coordinates(where),
         rows.op == Op::kSamples ? std::vector<int>(rows.stride.size()) : rows.stride});
  }
  return outputs;
}

std::vector<int> Executor::rows_of_points() {
  const int where = graph().nodes[graph().outputs[0]].coordinates;
  const Node& rows = graph().nodes[where];
  if (rows.rescaled)
    throw InvalidArgument("label: the model's output lies on another grid than its points");
  std::vector<int> row_of(maps_->rows(0), -1);
  if (where == 0) {
    std::iota(row_of.begin(), row_of.end(), 0);
    return row_of;
  }
  const IndexMap& links =
      maps_->links(where, 0, rows.op == Op::kSamples ? Match::kSample : Match::kCell);
  std::vector<int> sites(links.links());
  std::vector<int> points(links.links());
  links.copy_sources(make_view(sites.data(), {links.links()}), backend_->context());
  links.reversed().copy_sources(make_view(points.data(), {links.links()}), backend_->context());
  for (std::size_t link = 0; link < sites.size(); ++link) row_of[points[link]] = sites[link];
  return row_of;
}

void Executor::fit_slots() {
  for (std::size_t at = 0; at < slots_.size(); ++at) {
    const Slot slot = program_->slots[at];
    const std::int64_t bytes = maps_->rows(slot.rows) * slot.width * size_of(graph().info.dtype);
    if (bytes <= slots_[at].size()) continue;
    slots_[at] = {};
    // With room to spare, so that a stream of like clouds soon stops growing it.
    slots_[at] = backend_->allocate<std::byte>(bytes + bytes / 8);
  }
}

TensorView Executor::view(int node) const {
  const Place place = program_->places[node];
  const DType dtype = graph().info.dtype;
  const Matrix whole{slots_[place.slot].data(), dtype, place.pitch};
  TensorView found =
      make_view(whole.from_column(place.column).data, dtype,
                {maps_->rows(graph().nodes[node].rows), graph().nodes[node].channels});
  found.strides[0] = place.pitch;
  return found;
}

Epilogue Executor::epilogue(const Pass& pass) const {
  Epilogue terms;
  if (!pass.scale.empty()) {
    terms.scale = vector_of(pass.scale);
    terms.bias = vector_of(pass.bias);
  }
  if (pass.residual) terms.residual = view(*pass.residual);
  if (pass.slope) {
    terms.activation = *pass.slope == 0 ? Activation::kRelu : Activation::kLeakyRelu;
    terms.negative_slope = *pass.slope;
  }
  return terms;
}

void Executor::run_pass(const Pass& pass, const ConstTensorView& input) {
  const Context& context = backend_->context();
  const TensorView out = view(pass.result);
  if (!pass.operation) return normalize_rows(pass, out);
  const Node& node = graph().nodes[*pass.operation];
  const auto convolution = [&](const CoordinateMap& from, const CoordinateMap& onto,
                               const KernelShape& shape) {
    convolve(kernel_map(from, onto, shape, context),
             {.features = view(pass.source),
              .weights = pass.weight.view,
              .out = out,
              .epilogue = epilogue(pass),
              .groups = node.groups},
             context);
  };
  switch (node.op) {
    case Op::kInput: return apply(kConvert, {input, {}, out, {}}, *context.threads);
    case Op::kFunction:
      return apply(*node.function,
                   {view(node.inputs.front()), view(node.inputs.back()), out, node.parameters},
                   *context.threads);
    case Op::kConv:
      return convolution(maps_->sites(node.inputs[1]), maps_->sites(node.inputs[2]), node.kernel);
    case Op::kLinear:
      return convolution(maps_->any_sites(node.rows), maps_->any_sites(node.rows), {.size = 1});
    case Op::kInstanceNorm: return normalize_samples(pass, node, out);
    default: return move_rows(node, out);
  }
}

/// An epilogue alone is a norm whose moments change nothing.
void Executor::normalize_rows(const Pass& pass, const TensorView& out) {
  const TensorView source = view(pass.source);
  TensorView columns = out;
  columns.data = as_matrix(out).from_column(pass.column).data;
  columns.shape[1] = source.shape[1];
  const std::vector<double> zeros(source.shape[1], 0);
  const std::vector<double> ones(source.shape[1], 1);
  Epilogue terms = epilogue(pass);
  terms.mean = vector_of(zeros);
  terms.variance = vector_of(ones);
  normalize({.features = source, .terms = terms}, columns, std::nullopt, backend_->context());
}

void Executor::normalize_samples(const Pass& pass, const Node& node, const TensorView& out) {
  const Context& context = backend_->context();
  Normalization norm{view(pass.source), maps_->samples(node.rows), epilogue(pass)};
  const std::int64_t cells = maps_->samples(node.rows).target_rows() * node.channels;
  const OwnedTensor mean = new_tensor(accumulator_of(out.dtype), {cells}, *backend_);
  const OwnedTensor variance = new_tensor(accumulator_of(out.dtype), {cells}, *backend_);
  measure_moments(norm, {mean.view, variance.view}, context);
  norm.terms.mean = mean.view;
  norm.terms.variance = variance.view;
  norm.terms.epsilon = node.parameters[0];
  normalize(norm, out, std::nullopt, context);
}

void Executor::move_rows(const Node& node, const TensorView& out) {
  const Context& context = backend_->context();
  const int from = node.inputs[1];
  const int onto = node.inputs[2];
  const Pooling pooling{view(node.inputs[0]), out, reduction_of(node.combine)};
  if (node.op == Op::kPool) {
    pool(kernel_map(maps_->sites(from), maps_->sites(onto), node.kernel, context), pooling,
         context);
  } else if (node.op == Op::kGather) {
    pool(maps_->links(from, onto, node.match, node.combine), pooling, context);
  } else {
    pool(maps_->links(onto, from, node.match, node.combine).reversed(), pooling, context);
  }
}

}  // namespace voxact::detail
