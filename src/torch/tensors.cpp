#include "tensors.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "core/fork.h"
#include "cpu/threads.h"

// CPU-only builds of torch lack these.
#pragma weak aoti_torch_get_current_cuda_stream
#pragma weak aoti_torch_create_cuda_guard
#pragma weak aoti_torch_delete_cuda_guard
#pragma weak aoti_torch_cuda_caching_allocator_raw_alloc
#pragma weak aoti_torch_cuda_caching_allocator_raw_delete

namespace voxact::binding {
namespace {

[[noreturn]] void refuse(std::string_view name, const std::string& problem) {
  throw InvalidArgument(std::string(name) + " " + problem);
}

/// Torch's codes, in the order of DType.
const std::array<std::int32_t, 6>& dtype_codes() {
  static const std::array kCodes{aoti_torch_dtype_float16(), aoti_torch_dtype_bfloat16(),
                                 aoti_torch_dtype_float32(), aoti_torch_dtype_float64(),
                                 aoti_torch_dtype_int32(),   aoti_torch_dtype_int64()};
  return kCodes;
}

DType dtype_of(const Tensor& tensor, std::string_view name) {
  std::int32_t code = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  const auto& codes = dtype_codes();
  if (const auto* const found = std::ranges::find(codes, code); found != codes.end()) {
    return static_cast<DType>(found - codes.begin());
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

/// Dense, on the current stream of `device`. Absent if there is no memory for it.
std::optional<Tensor> allocate(std::span<const std::int64_t> shape, std::int32_t dtype,
                               Device device) {
  std::array<std::int64_t, kMaxRank> strides = {};
  std::int64_t elements = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; elements *= shape[axis]) {
    strides.at(axis) = std::max<std::int64_t>(elements, 1);
  }
  const bool cpu = device.type == DeviceType::kCpu;
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(std::ssize(shape), shape.data(), strides.data(), dtype,
                               cpu ? aoti_torch_device_type_cpu() : aoti_torch_device_type_cuda(),
                               device.index, &handle) != AOTI_TORCH_SUCCESS) {
    return std::nullopt;
  }
  return Tensor(handle);
}

Tensor allocate_bytes(std::size_t bytes, Device device) {
  const auto tensor =
      allocate(std::array{static_cast<std::int64_t>(bytes)}, aoti_torch_dtype_uint8(), device);
  if (!tensor) throw OutOfMemory("out of memory");
  return *tensor;
}

/// A map takes about fifteen buffers, and a tensor around each would cost more than its launches.
std::shared_ptr<void> allocate_on_gpu(std::size_t bytes, int device) {
  CUDAGuardHandle guard = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_create_cuda_guard(device, &guard));
  void* memory = nullptr;
  const AOTITorchError status = aoti_torch_cuda_caching_allocator_raw_alloc(bytes, &memory);
  aoti_torch_delete_cuda_guard(guard);
  if (status != AOTI_TORCH_SUCCESS) throw OutOfMemory("out of memory");
  return {memory, aoti_torch_cuda_caching_allocator_raw_delete};
}

class TorchAllocator final : public Allocator {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes, Device device, void* /*stream*/) override {
    if (device.type == DeviceType::kCuda) return allocate_on_gpu(bytes, device.index);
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
    // Once a parent has used OpenMP, a forked child waits for threads that it does not have.
    if (detail::fork_depth() > 0) return detail::default_thread_pool()->run(workers, work);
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

Tensor new_tensor(std::string_view operation, std::span<const std::int64_t> shape, DType dtype,
                  Device device) {
  const std::int32_t code = dtype_codes().at(static_cast<std::size_t>(dtype));
  auto bytes = static_cast<std::int64_t>(aoti_torch_dtype_element_size(code));
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      refuse(operation, "cannot give a tensor a size of " + std::to_string(size));
  }
  if (const auto tensor = allocate(shape, code, device)) return *tensor;
  throw OutOfMemory(
      std::string(operation) + " wanted " + std::to_string(bytes) + " bytes on " +
      (device.type == DeviceType::kCpu ? "cpu" : "cuda:" + std::to_string(device.index)) +
      ": out of memory");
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

}  // namespace voxact::binding
