#include "runtime/staged_input.h"

#include <algorithm>

#include "core/copy_steps.h"

namespace voxact::detail {

StagedInput::StagedInput(const Graph& graph, Row capacity, Backend& backend)
    : capacity_(capacity),
      coordinates_(new_tensor(DType::kFloat64, {capacity, 1 + graph.info.dimension}, backend)),
      features_(new_tensor(graph.input_dtype.value_or(graph.info.dtype),
                           {capacity + 1, graph.info.channels}, backend)),
      count_(backend.allocate<Row>(1)) {
  backend.zero(features_.memory.data(), features_.memory.size());
}

void StagedInput::fill(const ConstTensorView& coordinates, const ConstTensorView& features,
                       Backend& backend) const {
  const Device device = backend.context().device;
  std::vector<OwnedTensor> uploads;
  const auto here = [&](const ConstTensorView& view) {
    if (view.device == device) return as_matrix(view);
    return as_matrix(uploads.emplace_back(copy_to(device, view, backend)).view).read_only();
  };
  const auto points = static_cast<Row>(coordinates.shape[0]);
  ConstMatrix places = here(coordinates);
  // Batch indices alone stand for the places too, which no node then reads.
  if (coordinates.shape[1] == 1) places.column_stride = 0;
  backend.run(StageInput{.coordinates = places,
                         .features = here(features),
                         .points = points,
                         .width = static_cast<int>(coordinates_.view.shape[1]),
                         .channels = static_cast<int>(features.shape[1]),
                         .kept_coordinates = static_cast<double*>(coordinates_.view.data),
                         .kept_features = as_matrix(features_.view),
                         .count = count_.data()},
              std::max(points, 1));
}

PaddedRows StagedInput::points(Row bound) const {
  return {as_matrix(coordinates_.view).read_only(), count_.data(), bound};
}

}  // namespace voxact::detail
