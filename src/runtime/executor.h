// One session: its memory, its capacities and its capture.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/capture.h"
#include "runtime/passes.h"
#include "runtime/staged_input.h"

namespace voxact::detail {

class Executor {
 public:
  using Capturer = std::function<std::shared_ptr<Capture>(Backend&)>;

  /// `capturer` stands in for the back end's own, so that tests can replay on the CPU.
  Executor(std::shared_ptr<const Program> program, const SessionOptions& options,
           Capturer capturer = nullptr);

  [[nodiscard]] const Graph& graph() const { return program_->graph; }
  [[nodiscard]] GraphChoice graph_choice() const { return choice_; }

  std::vector<Output> run(const ConstTensorView& coordinates, const ConstTensorView& features);

  /// After a run: each point's row of the first output, or -1.
  std::vector<int> rows_of_points();

 private:
  /// All that a cloud makes grow.
  struct Memory {
    StagedInput input;
    Slots slots;
    std::vector<Row> capacities;  ///< By node.
    std::shared_ptr<Capture> capture;
    std::unique_ptr<RunMaps> maps;
    Buffer<Row> status;
    std::vector<OwnedTensor> copies;  ///< Of outputs.
  };

  void check(const ConstTensorView& coordinates, const ConstTensorView& features) const;
  void stage(const ConstTensorView& coordinates, const ConstTensorView& features, Backend& backend);
  void run_counted(Backend& backend);
  void run_captured(Backend& backend);
  void queue(Row points, Backend& target, Backend& backend);
  void capture(Backend& backend);
  [[nodiscard]] bool replay(Backend& backend);
  [[nodiscard]] bool grow(Backend& backend);
  [[noreturn]] void fail_verification(Backend& backend);
  std::vector<Output> outputs(const ConstTensorView& coordinates, Device device, Backend& backend);

  std::shared_ptr<const Program> program_;
  SessionOptions options_;
  Capturer capturer_;
  GraphChoice choice_;
  std::shared_ptr<const Constants> constants_;
  Memory memory_;
  Row points_ = 0;
  std::vector<Row> output_rows_;
};

}  // namespace voxact::detail
