// One session: its memory, its capacities and its captures.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/capture.h"
#include "runtime/capacities.h"
#include "runtime/run.h"

namespace voxact::detail {

class Executor {
 public:
  using Capturer = std::function<std::shared_ptr<Capture>(Backend&)>;

  /// `capturer` stands in for the back end's own, so that tests can replay on the CPU.
  Executor(std::shared_ptr<const Program> program, const SessionOptions& options,
           Capturer capturer = nullptr);

  static Executor& of(Session& session) { return *session.executor_; }

  /// Another with the same weights, whose other memory comes from `allocator`. It runs `variant`, a
  /// copy of this program with other bounds, unless that is null.
  [[nodiscard]] std::unique_ptr<Executor> sibling(const std::shared_ptr<const Program>& variant,
                                                  std::shared_ptr<Allocator> allocator,
                                                  bool may_replay) const;

  [[nodiscard]] const Program& program() const { return *program_; }
  [[nodiscard]] const Graph& graph() const { return program_->graph; }
  [[nodiscard]] const SessionOptions& options() const { return options_; }
  [[nodiscard]] GraphChoice graph_choice() const { return choice_; }

  /// As Session has them.
  std::vector<Output> run(const ConstTensorView& coordinates, const ConstTensorView& features,
                          const RunOptions& options = {});
  std::int64_t copy_output(int index, const TensorView& buffer, void* stream);

  /// Runs the forward pass, and moves the running moments if it succeeds. The outputs are on the
  /// session's device, with any strides, and are ready for work on its stream. They last until the
  /// next pass in either direction.
  VOXACT_API std::vector<Output> forward(const ConstTensorView& coordinates,
                                         const ConstTensorView& features,
                                         std::optional<int> samples);

  /// Views of the session's memory, for work on its stream.
  struct GradientViews {
    std::optional<ConstTensorView> input;  ///< Absent if no gradient reaches it.
    std::vector<ConstTensorView> vectors;  ///< As the program's slots lay them out.
  };

  /// Queues the backward pass of the last forward one, and does not wait. `given` has a gradient
  /// for each output that the graph differentiates; an absent one is 0.
  VOXACT_API GradientViews backward(std::span<const std::optional<ConstTensorView>> given);

  /// After a forward pass: the rows and the pairs of each node that the graph counts. Waits.
  VOXACT_API std::vector<std::int64_t> fetch_counts();

  /// After a run: each point's row of the first output, or -1.
  std::vector<int> rows_of_points();

 private:
  /// All that a cloud makes grow.
  struct Memory {
    StagedInput input;
    MatrixPool pool;
    std::vector<OwnedTensor> gradient_vectors;
    Capacities capacities;
    /// The samples that the captures were made for. Absent if they cannot be replayed.
    std::optional<int> captured_samples;
    std::shared_ptr<Capture> forward;
    std::shared_ptr<Capture> backward;
    std::unique_ptr<Run> run;
    MomentsUpdates updates;
    Buffer<Row> status;
    std::vector<OwnedTensor> copies;  ///< Of outputs.
    std::unique_ptr<Fence> readers;   ///< Waits, as it goes, for copies on the caller's streams.
  };

  void check(const ConstTensorView& coordinates, const ConstTensorView& features) const;
  void stage(const ConstTensorView& coordinates, const ConstTensorView& features, Backend& backend);
  [[nodiscard]] int count_samples(Backend& backend) const;
  [[nodiscard]] std::unique_ptr<Run> new_run(Memory& memory, bool captured) const;
  void run_forward(Backend& backend);
  void run_counted(Backend& backend);
  void run_captured(Backend& backend);
  void capture(Backend& backend);
  void capture_status(Backend& target);
  void drop_run();
  [[nodiscard]] bool replay(Backend& backend);
  [[nodiscard]] bool grow(Backend& backend);
  [[noreturn]] void explain_alarm(Backend& backend);
  void require_two_rows_for_norms() const;
  /// A value's matrix, with the rows that its node was found to have.
  [[nodiscard]] TensorView counted_view(int value) const;

  std::shared_ptr<const Program> program_;
  SessionOptions options_;
  Capturer capturer_;
  GraphChoice choice_;
  std::shared_ptr<const Constants> constants_;
  Memory memory_;
  Row points_ = 0;
  int samples_ = 0;
  std::vector<Row> counts_;  ///< By node of rows, after a run.
  /// How far the last run has come. A backward pass writes over what a second would read.
  enum class Stage : std::uint8_t { kNone, kForward, kBackward } stage_ = Stage::kNone;
};

}  // namespace voxact::detail
