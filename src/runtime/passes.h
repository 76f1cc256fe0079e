// Queues a program's passes, on a back end that runs them or captures them.
#pragma once

#include <vector>

#include "runtime/program.h"
#include "runtime/run_maps.h"
#include "voxact/convolution.h"

namespace voxact::detail {

/// A session's matrices, each with a spare row past its bound.
using Slots = std::vector<Buffer<std::byte>>;

/// Grows those that are too small. `backend` runs.
void fit_slots(Slots& slots, const Program& program, const RunMaps& maps, const OwnedTensor& input,
               Backend& backend);

/// A node's features in its slot.
TensorView features_of(int node, std::int64_t rows, const Program& program, const Slots& slots,
                       Device device);

struct Passes {
  const Program& program;
  const Constants& constants;
  ConstTensorView input;
  const Slots& slots;
  RunMaps& maps;
  Backend& backend;
  bool allow_tf32;

  void queue() const;

 private:
  [[nodiscard]] TensorView view(int node, int spare_rows = 0) const;
  [[nodiscard]] Epilogue epilogue(const Pass& pass, const Constants::OfPass& own) const;
  void queue(const Pass& pass, const Constants::OfPass& own) const;
  void apply(Function function, const Node& node, const ConstTensorView& first,
             const ConstTensorView& second, const TensorView& out) const;
  void normalize_rows(const Pass& pass, Epilogue terms) const;
  void normalize_samples(const Pass& pass, const Node& node, const Epilogue& terms) const;
  void move_rows(const Pass& pass, const Node& node) const;
};

}  // namespace voxact::detail
