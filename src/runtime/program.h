// A graph made ready to run: fused into passes, differentiated, and listed as tasks with a plan for
// their memory.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/constants.h"
#include "runtime/graph.h"

namespace voxact::detail {

class Run;

/// One pass over a node's features: an operation, and then what was fused into it.
struct Pass {
  int result;  ///< The last node that it stands for.
  /// The first; absent if the pass only applies its terms to `source`.
  std::optional<int> operation;
  int source = 0;
  int column = 0;  ///< Where it writes in `result`, which it fills unless that is a concatenation.
  Terms terms = {};
  bool is_measured = false;  ///< Whether a later pass needs the moments of its result.
};

/// A matrix: the features of the node with the same index, or past the nodes, a gradient.
struct Value {
  int rows;  ///< The node that has them.
  int channels;
  DType dtype;
  /// It lies in the matrix of `owner`, which may be itself, from `column` on.
  int owner;
  int column = 0;
  /// If not 0, it has a row of this many elements for each sample, in place of the above.
  std::int64_t per_sample = 0;
  std::optional<int> samples = std::nullopt;  ///< Absent: the run's.
};

/// Work on values. A value has memory from its first write to its last use.
struct Task {
  std::vector<int> reads;
  std::vector<int> writes;
  std::function<void(Run&)> work;
  std::vector<int> frees = {};  ///< The memory plan fills it in.
};

/// Where a backward pass leaves the gradient of a tensor: dense, in the tensor's order of strides.
struct GradientSlot {
  TensorView like;  ///< With no data.
  int vector;
  std::int64_t offset;
};

struct GradientVector {
  DType dtype;
  std::int64_t size = 0;
};

struct Gradients {
  std::vector<int> seeds;               ///< The values that take the outputs' gradients.
  std::optional<int> input;             ///< The value of the input's gradient, if any reaches it.
  std::vector<GradientSlot> slots;      ///< One for each tensor that was asked for.
  std::vector<GradientVector> vectors;  ///< One for each of their dtypes.
};

struct Program {
  Graph graph;
  /// As the graph numbers them. Those of a file are in the dtype of their use, on the CPU.
  std::vector<OwnedTensor> tensors;
  std::vector<Value> values;

  /// Those before `map_tasks` build the rows that no features decide, and those before
  /// `forward_tasks` are the forward pass. The next one ends the outputs' lives and begins the
  /// seeds'. The last is never queued, so what it reads stays.
  std::vector<Task> tasks;
  std::size_t map_tasks = 0;
  std::size_t forward_tasks = 0;
  Gradients gradients;
  std::vector<bool> is_differentiated;  ///< By node: whether the backward pass goes through it.

  std::shared_ptr<ConstantsCache> constants = std::make_shared<ConstantsCache>();
};

/// Fuses norms, affine maps, additions and ReLUs into the pass before them. A concatenation gets a
/// pass that copies each input. It adds the tensors that it folds from others.
std::vector<Pass> fuse(Program& program);

/// Gives values their owners. Returns the passes without each copy whose source can be written in
/// its place.
std::vector<Pass> place_values(Program& program, const std::vector<Pass>& passes);
/// Fills in what each task frees.
void plan_memory(Program& program);

/// From the bytes of a model's file.
Program load_program(std::string_view bytes, const ModelOptions& options);
/// From a graph that names `tensors` by their indices. Each run reads them where they lie, and may
/// move running moments among them.
Program live_program(std::string_view json, std::span<const TensorView> tensors);

}  // namespace voxact::detail
