// Operators that read clouds and run exported models.
#include <climits>
#include <cmath>
#include <tuple>

#include "loaded_model.h"
#include "operator.h"
#include "options.h"
#include "registry.h"
#include "results.h"
#include "runtime/executor.h"
#include "runtime/field_scales.h"

namespace voxact::binding {
namespace {

std::string path_of(const Tensor& bytes) { return text_in(bytes, "the path", PATH_MAX); }

/// Returns the values; and the format, the fields and their spellings, a line each.
/// `columns` may be empty.
std::tuple<Tensor, Tensor> read_cloud_file(const Tensor& path, const Ints& columns) {
  ReadOptions options;
  if (!columns.empty()) options.columns = narrowed(columns)[0];
  const PointCloud cloud = read_cloud(path_of(path), options);
  std::string names = cloud.format;
  for (const std::string& field : cloud.fields) names += '\n' + field;
  for (const std::string& spelling : cloud.spellings) names += '\n' + spelling;
  return {copy_of("read_cloud",
                  make_view(cloud.values.data(), {cloud.points(), std::ssize(cloud.fields)})),
          text_tensor(names)};
}

/// The low and the high end of a field's finite values. Empty if it has no scale to check.
std::vector<double> scale_range(const Tensor& field, const Tensor& column) {
  const ConstTensorView view = read(column, "the values");
  if (view.device != Device::cpu() || view.dtype != DType::kFloat64 || view.rank != 1 ||
      view.shape[0] > kMaxRows) {
    throw InvalidArgument("a field's values must be a vector of float64 on the CPU");
  }
  if (!detail::has_scale(path_of(field))) return {};
  std::vector<double> values;
  for (std::int64_t at = 0; at < view.shape[0]; ++at) {
    const double value = static_cast<const double*>(view.data)[at * view.strides[0]];
    if (std::isfinite(value)) values.push_back(value);
  }
  const std::optional<FieldRange> range = detail::range_of(std::move(values));
  return range ? std::vector{range->low, range->high} : std::vector<double>();
}

/// A `dtype` past the floating ones stands for the model's own.
void load_model(const Tensor& path, std::int64_t dtype, std::int64_t made) {
  ModelOptions options;
  if (dtype <= static_cast<std::int64_t>(DType::kFloat64))
    options.dtype = enumerator(dtype, DType::kFloat64);
  hold(made, std::make_shared<LoadedModel>(Model::load(path_of(path), options)));
}

Tensor model_calling(std::int64_t id) {
  const auto loaded = find<std::shared_ptr<LoadedModel>>(id);
  const auto& metadata = loaded->model.info().metadata;
  return text_tensor(metadata.contains("voxact.python") ? metadata.at("voxact.python") : "");
}

/// Why the model runs with no graph on the device of `features`. Empty if it has one.
Tensor model_obstacle(std::int64_t id, const Tensor& features, bool allow_tf32) {
  const GraphChoice choice =
      Lease(id, context_on(read(features, "the features tensor").device), allow_tf32)
          ->graph_choice();
  return text_tensor(choice.replays ? "" : choice.reason);
}

/// Returns while the layers still run, as torch's own operators do.
std::vector<Tensor> run_model(std::int64_t id, const Tensor& coordinates, const Tensor& features,
                              bool allow_tf32, std::int64_t samples) {
  const ConstTensorView input = read(features, "the features tensor");
  const Lease session(id, context_on(input.device), allow_tf32);
  return tensors_of(detail::Executor::of(*session).forward(read(coordinates, "the coordinates"),
                                                           input, stated_samples(samples)));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def("read_cloud(Tensor path, int[] columns) -> (Tensor, Tensor)");
  library.def("scale_range(Tensor field, Tensor values) -> float[]");
  library.def("load_model(Tensor path, int dtype, int new_model) -> ()");
  library.def("model_calling(int model) -> Tensor");
  library.def(
      "run_model(int model, Tensor coordinates, Tensor features, bool allow_tf32=False, int "
      "samples=-1) -> "
      "Tensor[]");
  library.def("model_obstacle(int model, Tensor features, bool allow_tf32) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("read_cloud", kOperator<read_cloud_file>);
  library.impl("scale_range", kOperator<scale_range>);
  library.impl("load_model", kOperator<load_model>);
  library.impl("model_calling", kOperator<model_calling>);
  library.impl("run_model", kOperator<run_model>);
  library.impl("model_obstacle", kOperator<model_obstacle>);
}

}  // namespace voxact::binding
