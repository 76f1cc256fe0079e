// The part of a session that captures a run, replays it, and answers its alarms.
#include <algorithm>
#include <utility>

#include "maps/padded_steps.h"
#include "runtime/executor.h"

namespace voxact::detail {

void Executor::run_captured(Backend& backend) {
  const bool was_captured = memory_.captured_samples == samples_;
  if (was_captured && replay(backend)) return;
  // An alarm means bad input, which growing refuses, or too many rows, or else a fault.
  if (!grow(backend) && was_captured) explain_alarm(backend);
  capture(backend);
  if (!replay(backend)) explain_alarm(backend);
}

bool Executor::grow(Backend& backend) {
  const bool needs_features = std::ranges::any_of(
      graph().nodes, [](const Node& node) { return node.has_capacity() && node.follows_features; });
  if (needs_features) {
    // Counting takes matrices of its own, so those of the capture make room.
    memory_.captured_samples = std::nullopt;
    memory_.pool = {};
  }
  const std::unique_ptr<Run> counted = new_run(memory_, false);
  counted->queue(0, needs_features ? program_->forward_tasks : program_->map_tasks, backend,
                 backend);
  return memory_.capacities.grow_to(*counted, *program_);
}

void Executor::capture(Backend& backend) {
  drop_run();
  memory_.pool = {};
  const auto start = [&](std::shared_ptr<Capture>& capture) {
    capture = capturer_ ? capturer_(backend) : backend.start_capture();
    Context context = options_.context;
    context.capture = capture.get();
    return make_backend(context, "run");
  };
  const auto target = start(memory_.forward);
  Run& run = *(memory_.run = new_run(memory_, true));
  run.queue(0, program_->forward_tasks, *target, backend);

  capture_status(*target);
  memory_.updates = MomentsUpdates(run.updates(), backend);

  if (graph().gradients) {
    run.queue(program_->forward_tasks, program_->tasks.size() - 1, *start(memory_.backward),
              backend);
    if (!memory_.backward->alarms().empty())
      throw Error("a backward pass built a map of its own; this is a fault in Voxact");
  }
  memory_.captured_samples = samples_;
}

/// The host needs only the counts and the alarms, so it can queue more work while the layers run.
void Executor::capture_status(Backend& target) {
  const Capture::Branch branch(target);
  std::vector<const Row*> counts;
  for (const int node : graph().nodes_of_rows())
    counts.push_back(memory_.run->maps().rows(node, target).count);
  Capture& forward = *memory_.forward;
  memory_.status = target.allocate<Row>(std::ssize(counts) + std::ssize(forward.alarms()));
  forward.join_checks();
  target.run(CollectStatus{target.to_device(counts).data(), static_cast<int>(counts.size()),
                           target.to_device(forward.alarms()).data(), memory_.status.data()},
             memory_.status.size());
  forward.signal();
}

bool Executor::replay(Backend& backend) {
  memory_.forward->replay(backend);
  const std::vector<Row> status = memory_.forward->fetch_early(memory_.status, backend);
  auto word = status.begin();
  for (const int node : graph().nodes_of_rows()) counts_[node] = *word++;
  if (std::find(word, status.end(), 1) == status.end()) return true;
  backend.wait();
  return false;
}

void Executor::explain_alarm(Backend& backend) {
  Memory failed = std::exchange(memory_, {});
  failed.run->maps().require_passed(backend);
  // A pass that waits can name what it refuses.
  new_run(failed, false)->queue(0, program_->forward_tasks, backend, backend);
  throw VerificationError(
      "an index map failed verification; this is a fault in Voxact or the device, not in the "
      "input");
}

}  // namespace voxact::detail
