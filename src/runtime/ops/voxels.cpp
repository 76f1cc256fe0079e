// Voxels that are made from the points' features, which hold their positions.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/capture.h"
#include "ops/voxel_generator.h"
#include "runtime/node_reader.h"
#include "runtime/operation.h"
#include "runtime/run.h"

namespace voxact::detail {
namespace {

void require_on_points(const NodeReader& reader) {
  if (reader.input(0).rows != 0) reader.entry().fail("needs features of the points as its input 0");
}

/// Its input has a channel for each axis.
template <class T>
std::vector<T> read_axes(const NodeReader& reader, const std::string& key) {
  const Json list = reader.entry()[key];
  std::vector<T> values;
  for (const Json& item : list.items()) {
    if (std::abs(item.real()) > std::numeric_limits<T>::max()) list.fail("is out of range");
    values.push_back(static_cast<T>(item.real()));
  }
  if (std::ssize(values) != reader.input(0).channels || std::ssize(values) > kMaxDimension)
    list.fail("needs a value for each channel of its input, and at most ", kMaxDimension);
  return values;
}

template <class T>
std::vector<T> read_voxel_size(const NodeReader& reader) {
  std::vector<T> sizes = read_axes<T>(reader, "voxel_size");
  if (std::ranges::min(sizes) <= 0) reader.entry()["voxel_size"].fail("is not positive");
  return sizes;
}

/// What `voxelize` does, for each point's sample and its position in the features.
class VoxelizeFeatures final : public Operation {
 public:
  explicit VoxelizeFeatures(NodeReader& reader) {
    reader.expect("x");
    require_on_points(reader);
    voxel_size_ = read_voxel_size<double>(reader);
    reader.make_rows(std::vector(voxel_size_.size(), 1));
    reader.node().rescaled = true;
  }

  Cloud::Sites build(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    const PaddedRows points = run.maps().rows(0, backend);
    const auto dimension = static_cast<int>(voxel_size_.size());
    const Candidates candidates(points.bound, dimension, backend);
    StagePoints stage{.staging = candidates.staging(),
                      .batch = points.coordinates,
                      .points = as_matrix(run.view(node.inputs[0])).read_only(),
                      .dimension = dimension,
                      .voxel_size = {1},
                      .stride = as_stride(node.stride)};
    std::ranges::copy(voxel_size_, stage.voxel_size.begin() + 1);
    backend.run(StagePositions{stage, points.count}, points.bound);
    return std::make_shared<const SiteSet>(
        candidates, SiteSet::Lineage{SiteSet::Origin::kPoints, node.stride}, backend, most_rows);
  }

  [[noreturn]] void explain(const Node& node, std::int64_t item, Run& run) const override {
    Backend& backend = run.backend();
    const ConstMatrix positions = as_matrix(run.view(node.inputs[0])).read_only();
    std::vector<double> values(voxel_size_.size());
    for (int axis = 0; axis < std::ssize(values); ++axis)
      values[axis] = backend.fetch_element<double>(positions, item, axis);
    const std::string subject = text("point ", item, " is ", tuple_text(values));
    if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
      run.checks().fail(subject, ", which is not finite; drop such rows first");
    if (!is_int32(backend.fetch_element<double>(run.maps().rows(0, backend).coordinates, item)))
      run.checks().fail(subject, ", whose batch index is not an int32");
    run.checks().fail(subject,
                      ", whose voxel is outside the int32 range; shift the coordinates towards 0 "
                      "or use larger voxels");
  }

 private:
  std::vector<double> voxel_size_;
};

/// The voxel generator, for one cloud. It leaves the links from the points for `voxel_points`.
class GenerateVoxels final : public Operation {
 public:
  explicit GenerateVoxels(NodeReader& reader)
      : index_(static_cast<int>(reader.graph().nodes.size())) {
    reader.expect("x");
    require_on_points(reader);
    grid_.voxel_size = read_voxel_size<float>(reader);
    grid_.low = read_axes<float>(reader, "low");
    grid_.cells = reader.per_axis("size", reader.input(0).channels);
    most_voxels_ = reader.entry()["most_voxels"].whole(1, kMostInt);
    std::ranges::reverse(grid_.voxel_size);
    std::ranges::reverse(grid_.low);
    std::ranges::reverse(grid_.cells);
    reader.make_rows(std::vector(grid_.cells.size(), 1));
    reader.node().rescaled = true;
  }

  Cloud::Sites build(const Node& node, Run& run, Row most_rows, Backend& backend) const override {
    TensorView backwards = run.view(node.inputs[0]);
    backwards.data = as_matrix(backwards).from_column(backwards.shape[1] - 1).data;
    backwards.strides[1] = -backwards.strides[1];
    const bool has_room = backwards.shape[0] <= most_voxels_;
    const Cloud::Sites all = sites_in_grid(backwards, run.maps().rows(0, backend), grid_, backend,
                                           has_room ? most_rows : kAnyRows);
    const bool waits = backend.capture() == nullptr;
    if (const auto point = waits ? all->fetch_rejected(backend) : std::nullopt) {
      run.checks().fail("point ", *point,
                        " is not in sample 0, but the model's voxel generator takes one cloud");
    }
    const Cloud::Sites kept =
        has_room ? all : earliest_sites(*all, most_voxels_, backend, most_rows);
    if (waits) kept->fetch_rows(backend);
    const Capture::Branch branch(backend);
    const Row spare = kept->bound();
    CheckedLinks::grouped(run.kept<IndexMap>(index_).emplace(link_candidates(*all, spare, backend)),
                          backend);
    return kept;
  }

 private:
  int index_;
  VoxelGrid grid_;  ///< Its axes are the voxels', which run backwards over the input's channels.
  Row most_voxels_;
};

/// The inputs are features of the points, and the generator's voxels.
class VoxelPoints final : public Operation {
 public:
  explicit VoxelPoints(NodeReader& reader) {
    reader.expect("xs");
    require_on_points(reader);
    const Json& entry = reader.entry();
    if (!reader.input(1).is("generate_voxels")) entry.fail("needs generated voxels as its input 1");
    most_points_ = entry["most_points"].whole(1, kMostInt);
    gives_ = static_cast<Gives>(entry["gives"].choice("count sum points points_and_mean"));
    const std::int64_t channels = gives_ == Gives::kCount ? 1 : reader.input(0).channels;
    reader.make_features(reader.node().inputs[1],
                         gives_ >= Gives::kPoints ? channels * most_points_ : channels);
  }

  void queue(const Node& node, const Pass& pass, Run& run) const override {
    const TensorView out = run.view(pass.result);
    const TensorView points = run.view(node.inputs[0]);
    Backend& backend = run.backend();
    const std::optional<IndexMap>& links = run.kept<IndexMap>(node.inputs[1]);
    if (!links) throw Error("the voxel generator left no links; this is a fault in Voxact");
    const GroupedLinks members = CheckedLinks::grouped(*links, backend);
    if (gives_ < Gives::kPoints) {
      return backend.run(SumVoxels{members, as_matrix(points).read_only(), as_matrix(out),
                                   most_points_, node.channels, gives_ == Gives::kCount},
                         out.shape[0] * node.channels);
    }
    backend.run(FillVoxels{.members = members,
                           .points = as_matrix(points).read_only(),
                           .out = {out.data, out.dtype, points.shape[1]},
                           .voxel_stride = out.strides[0],
                           .most_points = most_points_,
                           .channels = points.shape[1],
                           .pads_with_mean = gives_ == Gives::kPointsAndMean},
                out.shape[0] * points.shape[1]);
  }

  /// The generator copies its points with no gradient.
  [[nodiscard]] bool is_differentiable() const override { return false; }

 private:
  /// The last two are the points side by side, padded with zeros or with their mean.
  enum class Gives : std::uint8_t { kCount, kSum, kPoints, kPointsAndMean };

  Row most_points_;
  Gives gives_;
};

constexpr auto kKinds = std::to_array<OperationKind>({
    {"voxelize_features", read_as<VoxelizeFeatures>},
    {"generate_voxels", read_as<GenerateVoxels>},
    {"voxel_points", read_as<VoxelPoints>},
});

}  // namespace

OperationKinds voxel_operations() { return kKinds; }

}  // namespace voxact::detail
