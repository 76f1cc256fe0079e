#include "runtime/run.h"

#include <algorithm>

namespace voxact::detail {

Run::Run(const RunSetting& setting)
    : setting_(setting),
      maps_(setting.program.graph, setting.input.points(setting.points), setting.capacities),
      device_(setting.input.features().view.device),
      memory_(setting.program.values.size()) {
  setting.pool.give_back_all();
  for (std::size_t index = 0; index < graph().nodes.size(); ++index) {
    if (graph().nodes[index].is("input")) memory_[index] = setting.input.features().memory.data();
  }
}

void Run::queue(std::size_t begin, std::size_t end, Backend& target, Backend& running) {
  target_ = &target;
  running_ = &running;
  const Program& program = setting_.program;
  for (const Task& task : std::span(program.tasks).subspan(begin, end - begin)) {
    for (const int value : task.writes) {
      const int owner = program.values[value].owner;
      if (memory_[owner] != nullptr) continue;
      const Value& whole = program.values[owner];
      const std::int64_t elements =
          whole.per_sample > 0
              ? std::max<std::int64_t>(whole.per_sample * whole.samples.value_or(samples()), 1)
              : (maps_.bound(whole.rows) + std::int64_t{1}) * whole.channels;
      memory_[owner] =
          setting_.pool.take(elements * size_of(whole.dtype), target.capture() != nullptr, running);
    }
    task.work(*this);
    for (const int owner : task.frees) setting_.pool.give_back(memory_[owner]);
  }
}

TensorView Run::view(int value, int spare_rows) const {
  const Value& own = setting_.program.values[value];
  if (own.per_sample > 0)
    return make_view(memory_[own.owner], own.dtype,
                     {own.samples.value_or(samples()), own.per_sample}, device_);
  const Matrix whole{memory_[own.owner], own.dtype, setting_.program.values[own.owner].channels};
  TensorView found = make_view(whole.from_column(own.column).data, own.dtype,
                               {maps_.bound(own.rows) + spare_rows, own.channels}, device_);
  found.strides[0] = whole.row_stride;
  return found;
}

std::optional<Row> Run::capacity(int index) const {
  if (target_->capture() == nullptr || setting_.capacities[index] < 0) return std::nullopt;
  return setting_.capacities[index];
}

const Row* Run::count(int value) const {
  const Value& own = setting_.program.values[value];
  return own.per_sample > 0 ? nullptr : maps_.rows(own.rows, *target_).count;
}

TensorView Run::gradient_slot(int slot) const {
  const auto& [like, vector, offset] = setting_.program.gradients.slots[slot];
  TensorView found = like;
  found.data = as_matrix(setting_.gradient_vectors[vector].view).address(offset);
  found.device = device_;
  return found;
}

void Run::cast_weights() const {
  if (!setting_.casts.empty()) cast_tensors(setting_.casts, *target_);
}

}  // namespace voxact::detail
