// What a node does. Each kind is a class in ops/, which reads its attributes, runs, and derives its
// gradient.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "maps/cloud.h"
#include "maps/relation_steps.h"
#include "runtime/graph.h"

namespace voxact::detail {

class Backward;
class NodeReader;
class Run;
struct Pass;

/// It is made from a NodeReader, whose node it fills in. The defaults below throw.
class Operation {
 public:
  virtual ~Operation() = default;

  /// For sites. In a capture, more than `most_rows` must set off the alarm.
  [[nodiscard]] virtual Cloud::Sites build(const Node& node, Run& run, Row most_rows,
                                           Backend& backend) const;
  /// The same for rows with no stride, which lie anywhere, as the points do. `run` keeps their
  /// memory.
  [[nodiscard]] virtual PaddedRows list(const Node& node, Run& run, Row most_rows,
                                        Backend& backend) const;
  /// Throws InvalidArgument, with the cause, for the candidate that `build` rejected.
  [[noreturn]] virtual void explain(const Node& node, std::int64_t item, Run& run) const;

  /// For features: writes `run.view(pass.result)`. It may read the node's inputs.
  virtual void queue(const Node& node, const Pass& pass, Run& run) const;
  /// Whether `queue` applies the pass's terms.
  [[nodiscard]] virtual bool takes_terms(const Node& /*node*/) const { return false; }
  /// Whether `queue` waits for the host on such a device.
  [[nodiscard]] virtual bool waits(const Node& /*node*/, const DeviceTraits& /*traits*/) const {
    return false;
  }

  /// Adds the tasks that take `gradient`, which is that of the result before the pass's terms, on
  /// to the node's inputs and tensors.
  virtual void derive(const Node& node, const Pass& pass, int gradient, Backward& backward) const;
  /// False if a small change of the inputs never changes the result, as for a comparison.
  [[nodiscard]] virtual bool is_differentiable() const { return true; }
};

struct OperationKind {
  std::string_view name;
  std::shared_ptr<const Operation> (*read)(NodeReader& reader);
};

template <class T>
std::shared_ptr<const Operation> read_as(NodeReader& reader) {
  return std::make_shared<const T>(reader);
}

using OperationKinds = std::span<const OperationKind>;

OperationKinds site_operations();
OperationKinds layer_operations();
OperationKinds move_operations();
OperationKinds norm_operations();
OperationKinds column_operations();
OperationKinds function_operations();
OperationKinds row_operations();
OperationKinds grid_operations();
OperationKinds voxel_operations();

/// Null if there is none of that name.
const OperationKind* find_operation(std::string_view name);

}  // namespace voxact::detail
