#include <algorithm>
#include <cmath>

#include "io/file.h"
#include "runtime/cloud_input.h"
#include "runtime/executor.h"

namespace voxact {

using namespace detail;

namespace {

CloudRecipe recipe_of(const Graph& graph) {
  const ModelInfo& info = graph.info;
  if (!info.voxel_size || info.fields.empty()) {
    refuse(
        "the model does not say how to voxelise a cloud; export it with voxel_size= and fields=");
  }
  if (info.output_channels[0] < 2)
    refuse("the model gives one score, but a label needs one for each class");
  const auto is_bounded = [](const Node& node) {
    return node.op == Op::kVoxelize && !node.size.empty();
  };
  return {*info.voxel_size, info.fields, info.dimension,
          std::ranges::any_of(graph.nodes, is_bounded)};
}

std::int32_t best_class(const ConstTensorView& scores, std::int64_t row) {
  const ConstMatrix matrix = as_matrix(scores);
  std::int32_t best = 0;
  for (std::int32_t at = 0; at < scores.shape[1]; ++at) {
    const auto score = matrix.load<double>(row, at);
    if (std::isnan(score) || score == INFINITY) {
      refuse("the model's scores overflow ", scores.dtype,
             "; run it in a wider dtype, or check the cloud's fields");
    }
    if (score > matrix.load<double>(row, best)) best = at;
  }
  return best;
}

}  // namespace

Session::Session(const Model& model, const SessionOptions& options)
    : executor_(std::make_unique<Executor>(model.program_, options)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

GraphChoice Session::graph_choice() const { return executor_->graph_choice(); }

std::vector<Output> Session::run(const ConstTensorView& coordinates,
                                 const ConstTensorView& features) {
  return executor_->run(coordinates, features);
}

std::vector<std::int32_t> Session::label(const PointCloud& cloud) {
  const ModelInfo& info = executor_->graph().info;
  const CloudInput input = prepare(cloud, recipe_of(executor_->graph()));
  const std::int64_t count = std::ssize(input.points);
  const ConstTensorView scores =
      run(make_view(input.coordinates.data(), {count, 1 + info.dimension}),
          make_view(input.features.data(), {count, info.channels}))[0]
          .features;
  const std::vector<int> rows = executor_->rows_of_points();
  std::vector<std::int32_t> labels(cloud.points(), -1);
  for (std::int64_t at = 0; at < count; ++at) {
    if (rows[at] >= 0) labels[input.points[at]] = best_class(scores, rows[at]);
  }
  return labels;
}

}  // namespace voxact
