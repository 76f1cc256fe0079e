// Derives a program's backward pass from its forward one, with the rule that each operation has.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "runtime/program.h"

namespace voxact::detail {

/// A gradient is a value with the rows, channels and dtype of the one that it is for. Several
/// nodes may be given the same one.
class Backward {
 public:
  /// `passes` has the copies that the memory plan drops too.
  Backward(Program& program, const std::vector<Pass>& passes);

  /// Adds all tasks after the forward ones, even if the graph wants no gradient.
  void derive();

  // Rules use all that follows.

  [[nodiscard]] const Node& node(int index) const { return program_.graph.nodes[index]; }
  /// Whether a node's gradient is of any use.
  [[nodiscard]] bool wants(int index) const { return node(index).varies; }

  int new_value(int rows, int channels, DType dtype);
  int new_like(int value);
  /// For the one task that reads a gradient last, element by element: the gradient itself if no
  /// other node has it, and else a new value like it.
  int in_place_of(int gradient);
  /// Some columns of a value, where they lie.
  int columns_of(int value, int first, int count);
  /// A value with a node's features, for a task that is added next. It may be made again, so that
  /// the node's own need not be kept.
  int saved(int index);

  /// Adds to a node's gradient.
  void give(int index, int gradient);
  /// Takes back all that a node was given, for a task that can add it on its way.
  std::optional<int> take(int index);
  /// Where a task must write a tensor's gradient, if it is wanted: see
  /// Run::gradient_slot.
  std::optional<int> slot_for(std::optional<int> tensor);

  void add(Task task) { tasks_.push_back(std::move(task)); }
  /// Work on maps alone that the rule's tasks need. It runs beside the forward pass, whose alarm
  /// covers it.
  void prepare(std::function<void(Run&)> work);

 private:
  void pass_on_columns(int index);
  void derive(const Pass& pass, int gradient);

  Program& program_;
  std::vector<std::vector<const Pass*>> passes_;  ///< By their result.
  std::vector<std::vector<int>> given_;           ///< By node.
  std::map<int, int> holders_;                    ///< By owner: how often it is among those.
  std::vector<Task> tasks_;
  std::vector<Task> preparations_;
  std::map<int, int> remade_;
  std::set<int> written_slots_;
};

}  // namespace voxact::detail
