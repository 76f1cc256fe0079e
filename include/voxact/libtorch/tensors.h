// Between LibTorch's tensors and the engine. Header-only, so it is built against your own LibTorch.
#pragma once

#include <ATen/Parallel.h>
#include <torch/types.h>

#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "voxact/voxact.h"

// Only CUDA builds of LibTorch have it. Unlike c10's way, it needs no CUDA header.
extern "C" __attribute__((weak)) std::int32_t aoti_torch_get_current_cuda_stream(std::int32_t,
                                                                                 void**);

namespace voxact::libtorch {
namespace detail {

inline Device engine_device(const torch::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != torch::kStrided ||
      !(tensor.is_cpu() || tensor.is_cuda())) {
    throw InvalidArgument("a tensor must be defined, dense, and on the CPU or a CUDA device");
  }
  return tensor.is_cuda() ? Device::cuda(tensor.device().index()) : Device::cpu();
}

inline torch::Device torch_device(Device device) {
  if (device.type == DeviceType::kCpu) return torch::kCPU;
  return {torch::kCUDA, static_cast<c10::DeviceIndex>(device.index)};
}

inline DType dtype_of(const torch::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case torch::kFloat16: return DType::kFloat16;
    case torch::kBFloat16: return DType::kBFloat16;
    case torch::kFloat32: return DType::kFloat32;
    case torch::kFloat64: return DType::kFloat64;
    case torch::kInt32: return DType::kInt32;
    case torch::kInt64: return DType::kInt64;
    default:
      throw InvalidArgument(std::string("the engine takes no tensor of ") +
                            c10::toString(tensor.scalar_type()));
  }
}

class TorchAllocator final : public Allocator {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes, Device device, void* /*stream*/) override {
    const auto options = torch::dtype(torch::kUInt8).device(torch_device(device));
    const auto owner =
        std::make_shared<torch::Tensor>(torch::empty({static_cast<std::int64_t>(bytes)}, options));
    return {owner, owner->data_ptr()};
  }
};

/// As many as LibTorch uses. Its own loop runs on one unless the caller compiles with OpenMP.
class TorchThreads final : public ThreadPool {
 public:
  [[nodiscard]] int size() const override { return at::get_num_threads(); }

  void run(int workers, const std::function<void(int)>& work) override {
    std::vector<std::jthread> others;
    for (int worker = 1; worker < workers; ++worker) others.emplace_back(work, worker);
    if (workers > 0) work(0);
  }
};

}  // namespace detail

/// For calling the engine on a tensor. It does not keep the tensor alive.
inline TensorView view_of(const torch::Tensor& tensor) {
  TensorView view{.device = detail::engine_device(tensor), .rank = static_cast<int>(tensor.dim())};
  if (view.rank > kMaxRank)
    throw InvalidArgument("a tensor has " + std::to_string(view.rank) + " axes, which is too many");
  view.dtype = detail::dtype_of(tensor);
  view.data = tensor.data_ptr();
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = tensor.size(axis);
    view.strides[axis] = tensor.stride(axis);
  }
  return view;
}

/// LibTorch's allocator, its number of threads, and its current stream on `device`.
inline Context context_on(Device device) {
  Context context{device, nullptr, std::make_shared<detail::TorchAllocator>(),
                  std::make_shared<detail::TorchThreads>()};
  const auto current_stream = &aoti_torch_get_current_cuda_stream;
  if (device.type == DeviceType::kCuda &&
      (current_stream == nullptr || current_stream(device.index, &context.stream) != 0)) {
    throw DeviceError("LibTorch has no CUDA stream to run on; link its CUDA build");
  }
  return context;
}

/// A row of features at each row of a coordinate map.
struct SparseTensor {
  torch::Tensor features;
  CoordinateMap map;

  /// Other features on the same rows. The layer that gets them checks them against the map.
  [[nodiscard]] SparseTensor with_features(torch::Tensor other) const {
    return {std::move(other), map};
  }

  [[nodiscard]] std::int64_t rows() const { return map.fetch_rows(context_on(map.device())); }

  /// int32 [rows, 1 + dimension].
  [[nodiscard]] torch::Tensor coordinates() const {
    torch::Tensor out =
        torch::empty({rows(), 1 + map.dimension()},
                     torch::dtype(torch::kInt32).device(detail::torch_device(map.device())));
    map.copy_coordinates(view_of(out), context_on(map.device()));
    return out;
  }
};

}  // namespace voxact::libtorch
