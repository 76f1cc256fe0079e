// Operators that read clouds and run exported models.
#include <climits>
#include <cstring>
#include <mutex>
#include <tuple>

#include "operator.h"
#include "options.h"
#include "registry.h"

namespace voxact::binding {

/// A model, and the sessions that no call is using.
struct LoadedModel {
  Model model;
  std::mutex mutex = {};
  std::vector<Session> idle = {};
};

namespace {

std::string path_of(const Tensor& bytes) {
  const ConstTensorView view = read(bytes, "the path");
  if (view.device != Device::cpu() || view.dtype != DType::kInt32 || view.rank != 1) {
    throw InvalidArgument("a path must be a vector of int32 on the CPU");
  }
  if (view.shape[0] > PATH_MAX) {
    throw InvalidArgument("the path has " + std::to_string(view.shape[0]) +
                          " bytes, but the limit is " + std::to_string(PATH_MAX));
  }
  std::string text;
  for (std::int64_t at = 0; at < view.shape[0]; ++at) {
    text += static_cast<char>(static_cast<const std::int32_t*>(view.data)[at * view.strides[0]]);
  }
  return text;
}

/// Of a matrix on the CPU.
Tensor copy_of(std::string_view operation, const ConstTensorView& view) {
  Tensor copy =
      new_tensor(operation, std::array{view.shape[0], view.shape[1]}, view.dtype, view.device);
  const auto size = static_cast<std::int64_t>(copy.element_size());
  const std::int64_t run = view.strides[1] == 1 ? view.shape[1] : 1;
  auto* to = static_cast<char*>(copy.mutable_data_ptr());
  for (std::int64_t row = 0; row < view.shape[0]; ++row) {
    for (std::int64_t column = 0; column < view.shape[1]; column += run, to += run * size) {
      const std::int64_t from = row * view.strides[0] + column * view.strides[1];
      std::memcpy(to, static_cast<const char*>(view.data) + from * size, run * size);
    }
  }
  return copy;
}

/// Returns the values; and the format and the fields, a line each. `columns` may be empty.
std::tuple<Tensor, Tensor> read_cloud_file(const Tensor& path, const Ints& columns) {
  ReadOptions options;
  if (!columns.empty()) options.columns = narrowed(columns)[0];
  const PointCloud cloud = read_cloud(path_of(path), options);
  std::string names = cloud.format;
  for (const std::string& field : cloud.fields) names += '\n' + field;
  return {copy_of("read_cloud",
                  make_view(cloud.values.data(), {cloud.points(), std::ssize(cloud.fields)})),
          text_tensor(names)};
}

/// A `dtype` past the floating ones stands for the model's own.
std::int64_t load_model(const Tensor& path, std::int64_t dtype) {
  ModelOptions options;
  if (dtype <= static_cast<std::int64_t>(DType::kFloat64))
    options.dtype = enumerator(dtype, DType::kFloat64);
  return hold(std::make_shared<LoadedModel>(Model::load(path_of(path), options)));
}

Tensor model_calling(std::int64_t id) {
  const auto loaded = find<std::shared_ptr<LoadedModel>>(id);
  const auto& metadata = loaded->model.info().metadata;
  return text_tensor(metadata.contains("voxact.python") ? metadata.at("voxact.python") : "");
}

/// Three tensors for each output: copies of its features and coordinates, and its stride.
std::vector<Tensor> run_model(std::int64_t id, const Tensor& coordinates, const Tensor& features) {
  const auto loaded = find<std::shared_ptr<LoadedModel>>(id);
  const ConstTensorView input = read(features, "the features tensor");
  std::unique_lock lock(loaded->mutex);
  if (loaded->idle.empty() || input.device != Device::cpu()) {
    loaded->idle.emplace_back(loaded->model, SessionOptions{context_on(input.device)});
  }
  Session session = std::move(loaded->idle.back());
  loaded->idle.pop_back();
  lock.unlock();

  std::vector<Tensor> results;
  for (const Output& output : session.run(read(coordinates, "the coordinates"), input)) {
    results.push_back(copy_of("run", output.features));
    results.push_back(copy_of("run", output.coordinates));
    results.push_back(
        new_tensor("run", std::array{std::ssize(output.stride)}, DType::kInt32, Device::cpu()));
    std::ranges::copy(output.stride, static_cast<int*>(results.back().mutable_data_ptr()));
  }
  lock.lock();
  loaded->idle.push_back(std::move(session));
  return results;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def("read_cloud(Tensor path, int[] columns) -> (Tensor, Tensor)");
  library.def("load_model(Tensor path, int dtype) -> int");
  library.def("model_calling(int model) -> Tensor");
  library.def("run_model(int model, Tensor coordinates, Tensor features) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("read_cloud", kOperator<read_cloud_file>);
  library.impl("load_model", kOperator<load_model>);
  library.impl("model_calling", kOperator<model_calling>);
  library.impl("run_model", kOperator<run_model>);
}

}  // namespace voxact::binding
