#include "results.h"

#include <algorithm>
#include <array>

#include "ops/copy.h"
#include "options.h"

namespace voxact::binding {
namespace {

Tensor copy_as(std::string_view operation, const ConstTensorView& matrix,
               std::span<const std::int64_t> shape) {
  Tensor copy = new_tensor(operation, shape, matrix.dtype, matrix.device);
  detail::copy_matrix(matrix,
                      make_view(copy.mutable_data_ptr(), matrix.dtype,
                                {matrix.shape[0], matrix.shape[1]}, matrix.device),
                      context_on(matrix.device));
  return copy;
}

}  // namespace

std::optional<int> stated_samples(std::int64_t samples) {
  return samples < 0 ? std::nullopt : std::optional(narrowed(samples));
}

Tensor copy_of(std::string_view operation, const ConstTensorView& matrix) {
  return copy_as(operation, matrix, std::array{matrix.shape[0], matrix.shape[1]});
}

std::vector<Tensor> tensors_of(std::span<const Output> outputs) {
  std::vector<Tensor> results;
  for (const Output& output : outputs) {
    results.push_back(output.shape.empty() ? copy_of("run", output.features)
                                           : copy_as("run", output.features, output.shape));
    results.push_back(copy_of("run", output.coordinates));
    results.push_back(
        new_tensor("run", std::array{std::ssize(output.stride)}, DType::kInt32, Device::cpu()));
    std::ranges::copy(output.stride, static_cast<int*>(results.back().mutable_data_ptr()));
  }
  return results;
}

}  // namespace voxact::binding
