#include "runtime/executor.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/conv_plan.h"
#include "ops/function.h"
#include "runtime/operation.h"
#include "runtime/pair_counts.h"

namespace voxact::detail {
namespace {

GraphChoice choose_graph(const Graph& graph, const Backend& backend) {
  if (!backend.traits().is_gpu) return {false, "the session is on the CPU"};
  if (backend.context().verification == Verification::kFull)
    return {false, "full verification waits for each layer"};
  const auto waiting = std::ranges::find_if(
      graph.nodes, [&](const Node& node) { return node.operation->waits(node, backend.traits()); });
  if (waiting == graph.nodes.end()) return {true, "no layer waits for the host"};
  return {false, waiting->dtype == DType::kFloat64
                     ? "float64 takes the fallback path, which waits for each layer"
                     : "before sm_80, layers take the fallback path, which waits for each"};
}

}  // namespace

Executor::Executor(std::shared_ptr<const Program> program, const SessionOptions& options,
                   Capturer capturer)
    : program_(std::move(program)),
      options_(options),
      capturer_(std::move(capturer)),
      counts_(graph().nodes.size()) {
  if (options.max_points.value_or(0) < 0) throw InvalidArgument("Session: max_points is negative");
  choice_ = capturer_ ? GraphChoice{true, "it was given a capturer"}
                      : choose_graph(graph(), *make_backend(options.context, "Session"));
  constants_ = program_->constants->on(options.context, *program_);
}

std::unique_ptr<Executor> Executor::sibling(const std::shared_ptr<const Program>& variant,
                                            std::shared_ptr<Allocator> allocator,
                                            bool may_replay) const {
  auto made = std::make_unique<Executor>(variant ? variant : program_, options_, capturer_);
  made->options_.context.allocator = std::move(allocator);
  if (!may_replay) made->choice_ = {false, "it runs only once"};
  return made;
}

void Executor::check(const ConstTensorView& coordinates, const ConstTensorView& features) const {
  const auto checks_for = [&](const ConstTensorView& view) {
    return Checks("run", view.device == Device::cpu() ? view.device : options_.context.device);
  };
  const ModelInfo& info = graph().info;
  checks_for(coordinates).tensor("the coordinates", coordinates, 2, "[points, 1 + dimension]");
  const std::int64_t points = coordinates.shape[0];
  if (coordinates.shape[1] != 1 || graph().reads_places()) {
    checks_for(coordinates)
        .shaped("the coordinates", coordinates, {points, 1 + info.dimension},
                "[points, 1 + dimension]");
  }
  const Checks checks = checks_for(features);
  checks.shaped("the features", features, {points, info.channels}, "[points, channels]");
  checks.floating("the features", features);
  const std::int64_t most = std::min(options_.max_points.value_or(kMaxRows), kMaxRows);
  if (points > most) checks.fail("got ", points, " points, but this session takes at most ", most);
}

std::vector<Output> Executor::forward(const ConstTensorView& coordinates,
                                      const ConstTensorView& features, std::optional<int> samples) {
  check(coordinates, features);
  if (samples.value_or(0) < 0) throw InvalidArgument("run: the number of samples is negative");
  const auto backend = make_backend(options_.context, "run");
  stage_ = Stage::kNone;
  memory_.readers = nullptr;
  try {
    stage(coordinates, features, *backend);
    samples_ = !graph().counts_samples() ? 0 : samples ? *samples : count_samples(*backend);
    run_forward(*backend);
  } catch (const OutOfMemory&) {
    // What this cloud made it grow to may be what the next one lacks.
    memory_ = {};
    throw;
  }
  require_two_rows_for_norms();
  memory_.updates.commit(*backend);
  stage_ = Stage::kForward;

  std::vector<Output> outputs;
  for (const int output : graph().outputs) {
    const Node& node = graph().nodes[output];
    const Node& rows = graph().nodes[node.coordinates];
    Output& made = outputs.emplace_back(Output{counted_view(output), coordinates, rows.stride});
    if (!node.shape.empty()) {
      made.coordinates = make_view(static_cast<const int*>(nullptr), {0, 1}, made.features.device);
      made.stride.clear();
      made.shape = node.shape;
      made.shape.insert(made.shape.begin(), made.features.shape[0]);
    } else if (node.coordinates != 0) {
      const ConstMatrix padded = memory_.run->maps().rows(node.coordinates, *backend).coordinates;
      const std::int64_t axes =
          rows.stride.empty() ? graph().info.dimension : std::ssize(rows.stride);
      made.coordinates = make_view(padded.data, padded.dtype, {made.features.shape[0], 1 + axes},
                                   made.features.device);
      made.coordinates.strides[0] = padded.row_stride;
      if (rows.is("samples")) std::ranges::fill(made.stride, 0);
    }
  }
  return outputs;
}

std::vector<Output> Executor::run(const ConstTensorView& coordinates,
                                  const ConstTensorView& features, const RunOptions& options) {
  std::vector<Output> outputs = forward(coordinates, features, options.samples);
  const auto backend = make_backend(options_.context, "run");
  const Device own = options_.context.device;
  const Device device = options.outputs_on_device ? own : features.device;
  memory_.copies.clear();
  const auto copy = [&](ConstTensorView& view) {
    view = memory_.copies.emplace_back(copy_to(device, view, *backend)).view;
  };
  try {
    for (std::size_t at = 0; at < outputs.size(); ++at) {
      Output& output = outputs[at];
      const bool is_callers = graph().nodes[graph().outputs[at]].coordinates == 0;
      if (device != own) copy(output.features);
      if (!is_callers && (device != own || !is_dense(output.coordinates))) copy(output.coordinates);
    }
  } catch (const OutOfMemory&) {
    memory_ = {};
    stage_ = Stage::kNone;
    throw;
  }
  backend->wait();
  return outputs;
}

std::int64_t Executor::copy_output(int index, const TensorView& buffer, void* stream) {
  const Checks checks("copy_output", options_.context.device);
  if (stage_ != Stage::kForward) checks.fail("the session has no results; call run first");
  if (index < 0 || index >= std::ssize(graph().outputs))
    checks.fail("there is no output ", index, "; the model has ", graph().outputs.size());
  const TensorView output = counted_view(graph().outputs[index]);
  checks.tensor("the buffer", buffer, 2, "[rows, channels]");
  checks.output("the buffer", buffer, {std::max(buffer.shape[0], output.shape[0]), output.shape[1]},
                "[at least the output's rows, its channels]");
  checks.floating("the buffer", buffer);
  if (memory_.readers == nullptr) memory_.readers = make_backend(options_.context)->fence();
  Context theirs = options_.context;
  theirs.stream = stream;
  const auto backend = make_backend(theirs, checks.operation());
  if (memory_.readers != nullptr) memory_.readers->admit(*backend, true);
  TensorView rows = buffer;
  rows.shape[0] = output.shape[0];
  apply({Function::kCopy, {}, {output}, nullptr}, rows, *backend);
  return rows.shape[0];
}

Executor::GradientViews Executor::backward(std::span<const std::optional<ConstTensorView>> given) {
  const Checks checks("backward", options_.context.device);
  const Gradients& gradients = program_->gradients;
  if (stage_ == Stage::kNone) checks.fail("the session has no forward pass to go back through");
  if (given.size() != gradients.seeds.size())
    checks.fail("got ", given.size(), " gradients for ", gradients.seeds.size(), " outputs");
  const auto backend = make_backend(options_.context, checks.operation());
  if (std::exchange(stage_, Stage::kBackward) == Stage::kBackward) run_forward(*backend);

  const std::size_t first = program_->forward_tasks;
  if (!choice_.replays) memory_.run->queue(first, first + 1, *backend, *backend);
  for (std::size_t at = 0; at < given.size(); ++at) {
    const TensorView seed = counted_view(gradients.seeds[at]);
    const ConstTensorView from = given[at].value_or(seed);
    checks.shaped("an output's gradient", from, {seed.shape[0], seed.shape[1]}, "that output's");
    checks.floating("an output's gradient", from);
    apply({given[at] ? Function::kCopy : Function::kFill, {}, {from}, nullptr}, seed, *backend);
  }
  choice_.replays ? memory_.backward->replay(*backend)
                  : memory_.run->queue(first + 1, program_->tasks.size() - 1, *backend, *backend);

  GradientViews views;
  if (gradients.input) views.input = counted_view(*gradients.input);
  for (const OwnedTensor& vector : memory_.gradient_vectors) views.vectors.push_back(vector.view);
  return views;
}

std::vector<std::int64_t> Executor::fetch_counts() {
  const std::optional<PairCounts>& counting = memory_.run->kept<PairCounts>(0);
  if (!counting) return {};
  const std::map<int, std::int64_t> pairs =
      counting->fetch(memory_.forward.get(), *make_backend(options_.context, "run"));
  std::vector<std::int64_t> counts;
  for (const int node : graph().counted) {
    const Row rows = counts_[graph().nodes[node].rows];
    counts.insert(counts.end(), {rows, pairs.contains(node) ? pairs.at(node) : rows});
  }
  return counts;
}

TensorView Executor::counted_view(int value) const {
  const Value& own = program_->values[value];
  TensorView view = memory_.run->view(value);
  if (own.per_sample == 0) view.shape[0] = counts_[own.rows];
  return view;
}

void Executor::require_two_rows_for_norms() const {
  for (const Node& node : graph().nodes) {
    if (node.terms && node.terms->measures && counts_[node.rows] == 1)
      throw InvalidArgument("run: a batch norm in training needs more than one row");
  }
}

void Executor::stage(const ConstTensorView& coordinates, const ConstTensorView& features,
                     Backend& backend) {
  points_ = static_cast<Row>(coordinates.shape[0]);
  if (points_ > memory_.input.capacity()) {
    drop_run();
    memory_.pool = {};
    memory_.input = StagedInput(graph(), with_headroom(points_, graph()), backend);
  }
  memory_.input.fill(coordinates, features, backend);
  const std::vector<GradientVector>& vectors = program_->gradients.vectors;
  while (memory_.gradient_vectors.size() < vectors.size()) {
    const auto [dtype, size] = vectors[memory_.gradient_vectors.size()];
    const OwnedTensor& vector =
        memory_.gradient_vectors.emplace_back(new_tensor(dtype, {size}, backend));
    backend.zero(vector.view.data, vector.memory.size());
  }
}

int Executor::count_samples(Backend& backend) const {
  const Cloud::Sites samples =
      sample_sites(memory_.input.points(points_), graph().info.dimension, backend);
  const Row count = samples->fetch_rows(backend);
  if (count == 0) return 0;
  const auto last =
      backend.fetch_element<std::int64_t>(rows_of(*samples, backend).coordinates, count - 1);
  return static_cast<int>(std::clamp<std::int64_t>(last + 1, 0, INT32_MAX));
}

std::unique_ptr<Run> Executor::new_run(Memory& memory, bool captured) const {
  return std::make_unique<Run>(
      RunSetting{.program = *program_,
                 .tensors = constants_->tensors,
                 .casts = constants_->casts,
                 .gradient_vectors = memory.gradient_vectors,
                 .input = memory.input,
                 .pool = memory.pool,
                 .points = captured ? memory.input.capacity() : points_,
                 .samples = samples_,
                 .capacities = memory.capacities.rows(),
                 .allow_tf32 = options_.allow_tf32,
                 .has_repeats = captured && memory.capacities.has_repeats()});
}

void Executor::drop_run() {
  memory_.captured_samples = std::nullopt;
  memory_.updates = {};
  memory_.run = nullptr;
  memory_.backward = nullptr;
  memory_.forward = nullptr;
}

void Executor::run_forward(Backend& backend) {
  choice_.replays ? run_captured(backend) : run_counted(backend);
}

void Executor::run_counted(Backend& backend) {
  drop_run();
  memory_.run = new_run(memory_, false);
  memory_.run->queue(0, program_->forward_tasks, backend, backend);
  memory_.updates = MomentsUpdates(memory_.run->updates(), backend);
  backend.wait();
  for (const int node : graph().nodes_of_rows()) counts_[node] = memory_.run->maps().bound(node);
}

std::vector<int> Executor::rows_of_points() {
  const Node& output = graph().nodes[graph().outputs[0]];
  const Node& rows = graph().nodes[output.coordinates];
  std::vector<int> row_of(points_);
  std::iota(row_of.begin(), row_of.end(), 0);
  if (rows.rescaled || rows.constant || !output.shape.empty() ||
      (rows.rows != 0 && rows.stride.empty()))
    throw InvalidArgument("label: the model's output lies on another grid than its points");
  if (rows.rows == 0) return row_of;
  const auto backend = make_backend(options_.context, "label");
  const RawLinks links = memory_.run->maps().locate(
      output.coordinates, 0, rows.is("samples") ? Match::kSample : Match::kCell, *backend);
  row_of = backend->fetch_all(links.sources.row_of);
  row_of.resize(points_);
  std::ranges::replace_if(
      row_of, [&](int row) { return row < 0 || row >= counts_[output.rows]; }, -1);
  return row_of;
}

}  // namespace voxact::detail
