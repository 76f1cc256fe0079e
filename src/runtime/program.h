// A graph made ready to run: fused into passes, with its weights and a plan for its memory.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "runtime/constants.h"
#include "runtime/graph.h"

namespace voxact::detail {

/// One pass over a node's features: an operation, and then what was fused into it.
struct Pass {
  int result;  ///< The last node that it stands for.
  /// The first; absent if the pass only reads `source`.
  std::optional<int> operation;
  int source = 0;
  int column = 0;  ///< Where it writes in `result`, which it fills unless that is a concatenation.

  OwnedTensor weight = {};
  /// Empty, or one for each channel.
  std::vector<double> scale = {};
  std::vector<double> bias = {};
  std::optional<int> residual = std::nullopt;
  std::optional<double> slope = std::nullopt;  ///< Of a ReLU.
};

/// A matrix of a session's memory. Values whose lives do not overlap share one.
struct Slot {
  int rows;  ///< The node that has them.
  int width;
  bool is_input = false;  ///< It is the staged input itself, and nothing writes to it.
};

/// Where a node's features lie: in some columns of a matrix of `pitch`, at the start of a slot.
struct Place {
  int slot = -1;
  int pitch = 0;
  int column = 0;
};

struct Program {
  /// Its nodes' tensors are gone: the passes have their own.
  Graph graph;
  std::vector<Pass> passes;
  std::vector<Slot> slots;
  std::vector<Place> places;  ///< By node.
  std::shared_ptr<ConstantsCache> constants = std::make_shared<ConstantsCache>();
};

/// Fuses affine maps, additions and ReLUs into the pass before them. A concatenation gets a pass
/// that copies each input.
std::vector<Pass> fuse(const Graph& graph);

/// Fills in `slots` and `places`, and drops each copy whose source can be written, or read, in its
/// place.
void plan_memory(Program& program);

/// From the bytes of a model's file.
Program load_program(std::string_view bytes, const ModelOptions& options);

}  // namespace voxact::detail
