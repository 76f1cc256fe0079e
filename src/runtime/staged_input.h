// A session's copy of its input, at an address that a capture can keep.
#pragma once

#include "maps/relation_steps.h"
#include "ops/copy.h"
#include "runtime/graph.h"

namespace voxact::detail {

class StagedInput {
 public:
  StagedInput() = default;
  StagedInput(const Graph& graph, Row capacity, Backend& backend);

  /// -1 until there is memory.
  [[nodiscard]] Row capacity() const { return capacity_; }
  /// The views have been checked, and are on the back end's device or the CPU.
  void fill(const ConstTensorView& coordinates, const ConstTensorView& features,
            Backend& backend) const;

  [[nodiscard]] PaddedRows points(Row bound) const;
  /// In the dtype of the input's node, with a spare row.
  [[nodiscard]] const OwnedTensor& features() const { return features_; }

 private:
  Row capacity_ = -1;
  OwnedTensor coordinates_;
  OwnedTensor features_;
  Buffer<Row> count_;
};

}  // namespace voxact::detail
