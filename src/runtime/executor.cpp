#include "runtime/executor.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "maps/padded_steps.h"
#include "ops/conv_plan.h"

namespace voxact::detail {
namespace {

/// So that a stream of like clouds soon stops growing a capacity.
Row with_headroom(Row rows) {
  return static_cast<Row>(std::min<std::int64_t>(rows + rows / 4 + 16, kMaxRows));
}

GraphChoice choose_graph(const Program& program, const Backend& backend) {
  if (!backend.traits().is_gpu) return {false, "the session is on the CPU"};
  if (backend.context().verification == Verification::kFull)
    return {false, "full verification waits for each layer"};
  const auto falls_back = [&](const Pass& pass) {
    const TensorView& weight = pass.weight.view;
    if (weight.data == nullptr) return false;
    const int groups = program.graph.nodes[pass.operation.value_or(0)].groups;
    return plan_conv({.dtype = weight.dtype,
                      .volume = static_cast<int>(weight.shape[0]),
                      .in_channels = static_cast<int>(weight.shape[1]),
                      .out_channels = static_cast<int>(weight.shape[2] / groups),
                      .groups = groups},
                     backend.traits())
               .choice.path == Path::kFallback;
  };
  if (std::ranges::none_of(program.passes, falls_back))
    return {true, "no layer waits for the host"};
  return {false, program.graph.info.dtype == DType::kFloat64
                     ? "float64 takes the fallback path, which waits for each layer"
                     : "before sm_80, layers take the fallback path, which waits for each"};
}

}  // namespace

Executor::Executor(std::shared_ptr<const Program> program, const SessionOptions& options,
                   Capturer capturer)
    : program_(std::move(program)), options_(options), capturer_(std::move(capturer)) {
  if (options.max_points.value_or(0) < 0) throw InvalidArgument("Session: max_points is negative");
  choice_ = capturer_ ? GraphChoice{true, "it was given a capturer"}
                      : choose_graph(*program_, *make_backend(options.context, "Session"));
  constants_ = program_->constants->on(options.context, *program_);
}

void Executor::check(const ConstTensorView& coordinates, const ConstTensorView& features) const {
  const auto checks_for = [&](const ConstTensorView& view) {
    return Checks("run", view.device == Device::cpu() ? view.device : options_.context.device);
  };
  const ModelInfo& info = graph().info;
  checks_for(coordinates).tensor("the coordinates", coordinates, 2, "[points, 1 + dimension]");
  const std::int64_t points = coordinates.shape[0];
  checks_for(coordinates)
      .shaped("the coordinates", coordinates, {points, 1 + info.dimension},
              "[points, 1 + dimension]");
  const Checks checks = checks_for(features);
  checks.shaped("the features", features, {points, info.channels}, "[points, channels]");
  checks.floating("the features", features);
  const std::int64_t most = std::min(options_.max_points.value_or(kMaxRows), kMaxRows);
  if (points > most) checks.fail("got ", points, " points, but this session takes at most ", most);
}

std::vector<Output> Executor::run(const ConstTensorView& coordinates,
                                  const ConstTensorView& features) {
  check(coordinates, features);
  const auto backend = make_backend(options_.context, "run");
  try {
    stage(coordinates, features, *backend);
    choice_.replays ? run_captured(*backend) : run_counted(*backend);
    return outputs(coordinates, features.device, *backend);
  } catch (const OutOfMemory&) {
    // What this cloud made it grow to may be what the next one lacks.
    memory_ = {};
    throw;
  }
}

void Executor::stage(const ConstTensorView& coordinates, const ConstTensorView& features,
                     Backend& backend) {
  points_ = static_cast<Row>(coordinates.shape[0]);
  if (points_ > memory_.input.capacity()) {
    memory_.maps = nullptr;
    memory_.capture = nullptr;
    memory_.input = StagedInput(graph().info, with_headroom(points_), backend);
  }
  memory_.input.fill(coordinates, features, backend);
}

void Executor::queue(Row points, Backend& target, Backend& backend) {
  memory_.maps = nullptr;
  memory_.maps =
      std::make_unique<RunMaps>(graph(), memory_.input.points(points), memory_.capacities, target);
  fit_slots(memory_.slots, *program_, *memory_.maps, memory_.input.features(), backend);
  Passes{*program_, *constants_,        memory_.input.features().view, memory_.slots, *memory_.maps,
         target,    options_.allow_tf32}
      .queue();
}

void Executor::run_counted(Backend& backend) {
  queue(points_, backend, backend);
  backend.wait();
  output_rows_.clear();
  for (const int output : graph().outputs)
    output_rows_.push_back(memory_.maps->bound(graph().nodes[output].rows));
}

void Executor::run_captured(Backend& backend) {
  const bool was_captured = memory_.capture != nullptr;
  if (was_captured && replay(backend)) return;
  // An alarm means bad input, which growing refuses, or too many rows, or else a fault.
  if (!grow(backend) && was_captured) fail_verification(backend);
  capture(backend);
  if (!replay(backend)) fail_verification(backend);
}

bool Executor::grow(Backend& backend) {
  const RunMaps counted(graph(), memory_.input.points(points_), {}, backend);
  memory_.capacities.resize(graph().nodes.size(), -1);
  const auto is_short = [&](int node) {
    return graph().nodes[node].has_capacity() && counted.bound(node) > memory_.capacities[node];
  };
  bool grew = false;
  for (int node = 1; node < std::ssize(graph().nodes); ++node) grew |= is_short(node);
  // One level that overflows is a sign that the others soon would.
  for (int node = 1; grew && node < std::ssize(graph().nodes); ++node) {
    if (graph().nodes[node].has_capacity())
      memory_.capacities[node] =
          std::max(memory_.capacities[node], with_headroom(counted.bound(node)));
  }
  return grew;
}

void Executor::capture(Backend& backend) {
  memory_.maps = nullptr;
  memory_.capture = nullptr;
  const std::shared_ptr<Capture> capture = capturer_ ? capturer_(backend) : backend.start_capture();
  Context context = options_.context;
  context.capture = capture.get();
  const auto target = make_backend(context, "run");
  queue(memory_.input.capacity(), *target, backend);

  std::vector<const Row*> counts;
  counts.reserve(graph().outputs.size());
  for (const int output : graph().outputs)
    counts.push_back(memory_.maps->rows(graph().nodes[output].rows, *target).count);
  memory_.status = target->allocate<Row>(std::ssize(counts) + std::ssize(capture->alarms()));
  capture->join();
  target->run(CollectStatus{target->to_device(counts).data(), static_cast<int>(counts.size()),
                            target->to_device(capture->alarms()).data(), memory_.status.data()},
              memory_.status.size());
  memory_.capture = capture;
}

bool Executor::replay(Backend& backend) {
  memory_.capture->replay(backend);
  const std::vector<Row> status = backend.fetch_all(memory_.status);
  const auto alarms = status.begin() + std::ssize(graph().outputs);
  output_rows_.assign(status.begin(), alarms);
  return std::find(alarms, status.end(), 1) == status.end();
}

void Executor::fail_verification(Backend& backend) {
  const Memory failed = std::exchange(memory_, {});
  failed.maps->require_passed(backend);
  throw VerificationError(
      "an index map failed verification; this is a fault in Voxact or the device, not in the "
      "input");
}

std::vector<Output> Executor::outputs(const ConstTensorView& coordinates, Device device,
                                      Backend& backend) {
  const Device own = options_.context.device;
  memory_.copies.clear();
  const auto copy = [&](const ConstTensorView& view) -> ConstTensorView {
    return memory_.copies.emplace_back(copy_to(device, view, backend)).view;
  };
  std::vector<Output> outputs;
  for (const int output : graph().outputs) {
    const Row count = output_rows_[outputs.size()];
    const int where = graph().nodes[output].coordinates;
    const Node& rows = graph().nodes[where];
    const ConstTensorView features = features_of(output, count, *program_, memory_.slots, own);
    ConstTensorView sites = coordinates;
    if (where != 0) {
      const ConstMatrix padded = memory_.maps->rows(where, backend).coordinates;
      sites = make_view(padded.data, padded.dtype, {count, 1 + graph().info.dimension}, own);
      sites.strides[0] = padded.row_stride;
      if (device != own || !is_dense(sites)) sites = copy(sites);
    }
    outputs.push_back(
        {device == own ? features : copy(features), sites,
         rows.op == Op::kSamples ? std::vector<int>(rows.stride.size()) : rows.stride});
  }
  if (device == own && !memory_.copies.empty()) backend.wait();
  return outputs;
}

std::vector<int> Executor::rows_of_points() {
  const int where = graph().nodes[graph().outputs[0]].coordinates;
  const Node& rows = graph().nodes[where];
  if (rows.rescaled)
    throw InvalidArgument("label: the model's output lies on another grid than its points");
  std::vector<int> row_of(points_);
  std::iota(row_of.begin(), row_of.end(), 0);
  if (rows.rows == 0) return row_of;
  const auto backend = make_backend(options_.context, "label");
  const RawLinks links = memory_.maps->locate(
      where, 0, rows.op == Op::kSamples ? Match::kSample : Match::kCell, *backend);
  row_of = backend->fetch_all(links.sources.row_of);
  row_of.resize(points_);
  std::ranges::replace_if(row_of, [&](int row) { return row < 0 || row >= output_rows_[0]; }, -1);
  return row_of;
}

}  // namespace voxact::detail
