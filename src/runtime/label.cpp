// A class for each point of a cloud.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/file.h"
#include "runtime/cloud_input.h"
#include "runtime/executor.h"

namespace voxact {

using namespace detail;

namespace {

/// Past this, every cloud that a move could help is out of range after it too.
constexpr std::int64_t kLongestPeriod = std::int64_t{1} << 31;

/// The shortest move along `axis`, in voxels, that is a whole number of cells on every level.
std::int64_t period_of(const Graph& graph, int axis) {
  // A move of `voxels` shifts a node's coordinates by `units`. A rescale changes the ratio.
  struct Ratio {
    std::int64_t voxels = 1;
    std::int64_t units = 1;
  };
  std::vector<Ratio> ratios(graph.nodes.size());
  std::int64_t period = 1;
  for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    if (node.is_features() || node.inputs.empty() || node.stride.empty()) continue;
    Ratio& ratio = ratios[at] = ratios[node.inputs[0]];
    if (node.is("rescale")) {
      const std::int64_t voxels = ratio.voxels * graph.nodes[node.inputs[0]].stride[axis];
      const std::int64_t units = ratio.units * node.stride[axis];
      const std::int64_t common = std::gcd(voxels, units);
      ratio = {std::min(voxels / common, kLongestPeriod), std::min(units / common, kLongestPeriod)};
    }
    const std::int64_t cell = ratio.voxels * node.stride[axis];
    const std::int64_t own = std::min(cell / std::gcd(cell, ratio.units), kLongestPeriod);
    period = std::min(std::lcm(period, own), kLongestPeriod);
  }
  return period;
}

CloudRecipe recipe_of(const Graph& graph, const LabelOptions& options) {
  const ModelInfo& info = graph.info;
  if (!info.voxel_size || info.fields.empty()) {
    refuse(
        "the model does not say how to voxelise a cloud; export it with voxel_size= and fields=");
  }
  if (info.output_channels[0] < 2)
    refuse("the model gives one score, but a label needs one for each class");
  CloudRecipe recipe{.voxel_size = *info.voxel_size,
                     .fields = info.fields,
                     .scales = options.scales,
                     .ranges = info.ranges,
                     .distinct_points = info.distinct_points,
                     .axes = std::vector<CloudAxis>(info.dimension)};
  for (int axis = 0; axis < info.dimension; ++axis) {
    CloudAxis& rule = recipe.axes[axis];
    rule.period = period_of(graph, axis);
    for (const Node& node : graph.nodes) {
      if (node.is("voxelize") && !node.size.empty())
        rule.size = std::min(node.size[axis], rule.size.value_or(node.size[axis]));
    }
  }
  return recipe;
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

std::vector<std::int32_t> Session::label(const PointCloud& cloud, const LabelOptions& options) {
  const ModelInfo& info = executor_->graph().info;
  const CloudInput input = prepare(cloud, recipe_of(executor_->graph(), options));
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
