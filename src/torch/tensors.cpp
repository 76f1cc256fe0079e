#include "tensors.h"

#include <torch/csrc/stable/ops.h>

#include <cstring>
#include <string>
#include <utility>

// CPU-only builds of torch lack it.
#pragma weak aoti_torch_get_current_cuda_stream

namespace voxact::binding {
namespace {

[[noreturn]] void refuse(std::string_view name, const std::string& problem) {
  throw InvalidArgument(std::string(name) + " " + problem);
}

DType dtype_of(const Tensor& tensor, std::string_view name) {
  std::int32_t code = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  static const std::array kKnown{std::pair{aoti_torch_dtype_float16(), DType::kFloat16},
                                 std::pair{aoti_torch_dtype_bfloat16(), DType::kBFloat16},
                                 std::pair{aoti_torch_dtype_float32(), DType::kFloat32},
                                 std::pair{aoti_torch_dtype_float64(), DType::kFloat64},
                                 std::pair{aoti_torch_dtype_int32(), DType::kInt32},
                                 std::pair{aoti_torch_dtype_int64(), DType::kInt64}};
  for (const auto& [known, dtype] : kKnown) {
    if (known == code) return dtype;
  }
  refuse(name, std::string("has dtype ") + torch::headeronly::toString(tensor.scalar_type()) +
                   "; the engine takes float16, bfloat16, float32, float64, int32 and int64");
}

/// A tensor can outlive its storage's memory, for one after `untyped_storage().resize_(0)`.
void check_storage(const Tensor& tensor, const TensorView& view, std::string_view name) {
  std::int64_t last = tensor.storage_offset();
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] == 0) return;
    last += (view.shape[axis] - 1) * view.strides[axis];
  }
  std::int64_t held = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &held));
  const auto needed = (last + 1) * static_cast<std::int64_t>(tensor.element_size());
  if (held < needed) {
    refuse(name, "needs " + std::to_string(needed) + " bytes, but its storage holds " +
                     std::to_string(held));
  }
}

TensorView layout_of(const Tensor& tensor, std::string_view name) {
  if (!tensor.is_cpu() && !tensor.is_cuda())
    refuse(name, "is on neither the CPU nor a CUDA device");
  std::int32_t layout = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(tensor.get(), &layout));
  if (layout != aoti_torch_layout_strided()) refuse(name, "must be a dense tensor");
  if (tensor.dim() > kMaxRank) refuse(name, "has too many axes: " + std::to_string(tensor.dim()));
  TensorView view{
      .dtype = dtype_of(tensor, name),
      .device = tensor.is_cuda() ? Device::cuda(tensor.get_device_index()) : Device::cpu(),
      .rank = static_cast<int>(tensor.dim())};
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = tensor.size(axis);
    view.strides[axis] = tensor.stride(axis);
  }
  check_storage(tensor, view, name);
  return view;
}

/// On the current stream of `device`.
Tensor allocate_bytes(std::size_t bytes, Device device) {
  const auto size = static_cast<std::int64_t>(bytes);
  const std::int64_t stride = 1;
  const bool cpu = device.type == DeviceType::kCpu;
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(1, &size, &stride, aoti_torch_dtype_uint8(),
                               cpu ? aoti_torch_device_type_cpu() : aoti_torch_device_type_cuda(),
                               device.index, &handle) != AOTI_TORCH_SUCCESS) {
    throw OutOfMemory("out of memory: Voxact wanted " + std::to_string(bytes) + " bytes on " +
                      (cpu ? "cpu" : "cuda:" + std::to_string(device.index)));
  }
  return Tensor(handle);
}

class TorchAllocator final : public Allocator {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes, Device device, void* /*stream*/) override {
    const auto owner = std::make_shared<Tensor>(allocate_bytes(bytes, device));
    return {owner, owner->mutable_data_ptr()};
  }
};

class TorchThreads final : public ThreadPool {
 public:
  [[nodiscard]] int size() const override {
    return static_cast<int>(torch::stable::get_num_threads());
  }

  void run(int workers, const std::function<void(int)>& work) override {
    torch::stable::parallel_for(0, workers, 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t worker = begin; worker < end; ++worker) work(static_cast<int>(worker));
    });
  }
};

void* current_stream(int device) {
  if (aoti_torch_get_current_cuda_stream == nullptr) {
    throw DeviceError("this build of torch has no CUDA, so it has no stream to run on");
  }
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}

}  // namespace

ConstTensorView read(const Tensor& tensor, std::string_view name) {
  ConstTensorView view = layout_of(tensor, name);
  view.data = tensor.const_data_ptr();
  return view;
}

std::optional<ConstTensorView> read(const std::optional<Tensor>& tensor, std::string_view name) {
  return tensor ? std::optional(read(*tensor, name)) : std::nullopt;
}

TensorView write(const Tensor& tensor, std::string_view name) {
  TensorView view = layout_of(tensor, name);
  view.data = tensor.mutable_data_ptr();
  return view;
}

std::optional<TensorView> write(const std::optional<Tensor>& tensor, std::string_view name) {
  return tensor ? std::optional(write(*tensor, name)) : std::nullopt;
}

Context context_on(Device device, bool full_verification) {
  static const auto allocator = std::make_shared<TorchAllocator>();
  static const auto threads = std::make_shared<TorchThreads>();
  return {.device = device,
          .stream = device.type == DeviceType::kCuda ? current_stream(device.index) : nullptr,
          .allocator = allocator,
          .threads = threads,
          .verification = full_verification ? Verification::kFull : Verification::kStandard};
}

Tensor text_tensor(std::string_view text) {
  Tensor bytes = allocate_bytes(text.size(), Device::cpu());
  std::memcpy(bytes.mutable_data_ptr(), text.data(), text.size());
  return bytes;
}

std::vector<int> narrowed(const Ints& values) {
  for (const std::int64_t value : values) {
    if (!std::in_range<int>(value))
      refuse(std::to_string(value),
             "is outside int32, as no size, stride, dilation or offset may be");
  }
  return {values.begin(), values.end()};
}

KernelShape decode_shape(const Ints& encoded) {
  const std::vector<int> values = narrowed(encoded);
  std::size_t at = 0;
  const auto next = [&] {
    if (at == values.size()) throw InvalidArgument("the encoded kernel shape is cut short");
    return values[at++];
  };
  const auto next_list = [&] {
    std::vector<int> list;
    for (int left = next(); left > 0; --left) list.push_back(next());
    return list;
  };
  KernelShape shape;
  shape.region = enumerator(next(), Region::kCustom);
  shape.transposed = next() != 0;
  shape.generative = next() != 0;
  shape.size = next_list();
  shape.stride = next_list();
  shape.dilation = next_list();
  while (at < values.size()) shape.offsets.push_back(next_list());
  return shape;
}

}  // namespace voxact::binding
