// Runs a program's passes in one session's memory.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/run_maps.h"
#include "voxact/convolution.h"

namespace voxact::detail {

class Executor {
 public:
  Executor(std::shared_ptr<const Program> program, const SessionOptions& options);

  [[nodiscard]] const Graph& graph() const { return program_->graph; }

  std::vector<Output> run(const ConstTensorView& coordinates, const ConstTensorView& features);

  /// After a run: each point's row of the first output, or -1.
  std::vector<int> rows_of_points();

 private:
  void check(const ConstTensorView& coordinates, const ConstTensorView& features) const;
  void fit_slots();
  std::vector<Output> outputs();
  [[nodiscard]] TensorView view(int node) const;
  [[nodiscard]] Epilogue epilogue(const Pass& pass) const;
  void run_pass(const Pass& pass, const ConstTensorView& input);
  void normalize_rows(const Pass& pass, const TensorView& out);
  void normalize_samples(const Pass& pass, const Node& node, const TensorView& out);
  void move_rows(const Node& node, const TensorView& out);

  std::shared_ptr<const Program> program_;
  std::optional<std::int64_t> max_points_;
  std::unique_ptr<Backend> backend_;
  std::vector<Buffer<std::byte>> slots_;
  std::unique_ptr<RunMaps> maps_;
};

}  // namespace voxact::detail
