// One walk over a program's tasks, on a back end that runs them or captures them.
#pragma once

#include <any>
#include <map>
#include <span>
#include <typeindex>
#include <vector>

#include "ops/training.h"
#include "runtime/matrix_pool.h"
#include "runtime/program.h"
#include "runtime/run_maps.h"
#include "runtime/staged_input.h"

namespace voxact::detail {

/// What a session lends to its runs.
struct RunSetting {
  const Program& program;
  std::span<const OwnedTensor> tensors;  ///< On the device, and each in the dtype of its use.
  std::span<const Cast> casts;           ///< Those that fill some of `tensors` from live ones.
  std::span<const OwnedTensor> gradient_vectors;
  const StagedInput& input;
  MatrixPool& pool;
  Row points;  ///< Their count, or in a capture the capacity.
  int samples;
  std::span<const Row> capacities;  ///< By node, for a capture.
  bool allow_tf32;
  bool has_repeats;  ///< Whether a capture must allow for rows that repeat a site.
};

class Run {
 public:
  explicit Run(const RunSetting& setting);

  /// Queues the tasks from `begin` to `end` on `target`. `running` is the same, unless that
  /// captures.
  void queue(std::size_t begin, std::size_t end, Backend& target, Backend& running);

  // Tasks use all that follows.

  [[nodiscard]] Backend& backend() const { return *target_; }
  [[nodiscard]] const Context& context() const { return target_->context(); }
  /// For work that is done once, as a capture is made.
  [[nodiscard]] Backend& running_backend() const { return *running_; }
  [[nodiscard]] Checks checks() const { return {"run", context().device}; }

  [[nodiscard]] const Graph& graph() const { return setting_.program.graph; }
  [[nodiscard]] const Node& node(int index) const { return graph().nodes[index]; }
  [[nodiscard]] RunMaps& maps() { return maps_; }
  [[nodiscard]] bool allow_tf32() const { return setting_.allow_tf32; }
  /// In a capture, the room for a node's rows or links, or for a convolution's pairs.
  [[nodiscard]] std::optional<Row> capacity(int index) const;
  [[nodiscard]] bool has_repeats() const { return setting_.has_repeats; }
  void note_repeats() { setting_.has_repeats = true; }
  /// Known only if the graph counts its samples.
  [[nodiscard]] int samples() const { return setting_.samples; }

  /// A value's matrix, with the bound of its rows. It has one more, which the links that do not
  /// exist may use. Rows past the count hold anything.
  [[nodiscard]] TensorView view(int value, int spare_rows = 0) const;
  /// Of a value's rows, on the device. Null if all of its view's exist.
  [[nodiscard]] const Row* count(int value) const;
  [[nodiscard]] const TensorView& tensor(int index) const { return setting_.tensors[index].view; }
  [[nodiscard]] TensorView gradient_slot(int slot) const;

  /// Whether the backward pass will go through a node.
  [[nodiscard]] bool differentiates(int index) const {
    return setting_.program.is_differentiated[index];
  }
  /// What a node leaves for later tasks, beside rows and values. Empty until it is set.
  template <class T>
  [[nodiscard]] std::optional<T>& kept(int index) {
    std::any& slot = kept_[{index, typeid(T)}];
    if (!slot.has_value()) slot = std::optional<T>();
    return std::any_cast<std::optional<T>&>(slot);
  }
  /// A value's mean and variance. They are empty until a pass measures them.
  [[nodiscard]] std::vector<OwnedTensor>& moments(int value) { return moments_[value]; }
  /// They are made once the run is known to be good.
  [[nodiscard]] std::vector<MomentsUpdate>& updates() { return updates_; }

  void cast_weights() const;

 private:
  RunSetting setting_;
  RunMaps maps_;
  Device device_;
  Backend* target_ = nullptr;
  Backend* running_ = nullptr;
  std::vector<std::byte*> memory_;  ///< By owner.
  std::map<std::pair<int, std::type_index>, std::any> kept_;
  std::map<int, std::vector<OwnedTensor>> moments_;
  std::vector<MomentsUpdate> updates_;
};

}  // namespace voxact::detail
