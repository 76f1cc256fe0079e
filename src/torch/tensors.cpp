#include "tensors.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "core/backend.h"
#include "core/checks.h"
#include "core/fork.h"
#include "cpu/threads.h"
#include "lasting.h"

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
std::array<std::int32_t, 6> dtype_codes() noexcept {
  return {aoti_torch_dtype_float16(), aoti_torch_dtype_bfloat16(), aoti_torch_dtype_float32(),
          aoti_torch_dtype_float64(), aoti_torch_dtype_int32(),    aoti_torch_dtype_int64()};
}
const auto kDtypeCodes = dtype_codes();

DType dtype_of(const Tensor& tensor, std::string_view name) {
  std::int32_t code = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  const auto& codes = kDtypeCodes;
  if (const auto* const found = std::ranges::find(codes, code); found != codes.end()) {
    return static_cast<DType>(found - codes.begin());
  }
  refuse(name, std::string("has dtype ") + torch::headeronly::toString(tensor.scalar_type()) +
                   "; the engine takes float16, bfloat16, float32, float64, int32 and int64");
}

/// A tensor's sizes and strides, once it is known to be plain memory that holds all its elements.
struct Axes {
  Axes(const Tensor& tensor, std::string_view name);

  std::span<const std::int64_t> sizes;
  std::span<const std::int64_t> strides;
  TensorView view;  ///< With no axes yet, and no address.
};

Axes::Axes(const Tensor& tensor, std::string_view name) {
  const bool cuda = tensor.is_cuda();
  if (!cuda && !tensor.is_cpu()) refuse(name, "is on neither the CPU nor a CUDA device");
  std::int32_t layout = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(tensor.get(), &layout));
  if (layout != aoti_torch_layout_strided()) refuse(name, "must be a dense tensor");
  const auto rank = static_cast<std::size_t>(tensor.dim());
  sizes = {tensor.sizes().data(), rank};
  strides = {tensor.strides().data(), rank};
  view = {.dtype = dtype_of(tensor, name),
          .device = cuda ? Device::cuda(tensor.get_device_index()) : Device::cpu()};

  // A tensor can outlive its storage's memory, for one after `untyped_storage().resize_(0)`.
  std::int64_t last = tensor.storage_offset();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (sizes[axis] == 0) return;
    last += (sizes[axis] - 1) * strides[axis];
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
  Axes axes(tensor, name);
  if (axes.sizes.size() > kMaxRank) {
    refuse(name, "has too many axes: " + std::to_string(axes.sizes.size()));
  }
  axes.view.rank = static_cast<int>(axes.sizes.size());
  std::ranges::copy(axes.sizes, axes.view.shape.begin());
  std::ranges::copy(axes.strides, axes.view.strides.begin());
  return axes.view;
}

/// Dense, on the current stream of `device`. Absent if there is no memory for it.
std::optional<Tensor> allocate(std::span<const std::int64_t> shape, std::int32_t dtype,
                               Device device) {
  Ints strides(shape.size());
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

// Never destroyed, since maps that are left at exit still point to them.
Lasting<TorchAllocator> torch_allocator;
Lasting<TorchThreads> torch_threads;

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

std::optional<TensorView> weights_of(const Tensor& tensor, bool out_first) {
  constexpr std::string_view kName = "the weight";
  auto [sizes, strides, view] = Axes(tensor, kName);
  const std::size_t rank = sizes.size();
  if (rank < 2) refuse(kName, "needs an axis for its in channels and one for its out channels");
  const std::size_t in = out_first ? rank - 1 : rank - 2;
  const std::size_t out = out_first ? 0 : rank - 1;
  view.rank = 3;
  view.shape = {1, sizes[in], sizes[out]};
  view.strides = {sizes[in] * sizes[out], strides[in], strides[out]};
  for (std::size_t axis = in; axis-- > (out_first ? 1 : 0);) {
    if (sizes[axis] == 1) continue;
    if (view.shape[0] == 1) view.strides[0] = strides[axis];
    if (strides[axis] != view.shape[0] * view.strides[0] && tensor.numel() > 0) return std::nullopt;
    view.shape[0] *= sizes[axis];
  }
  view.data = tensor.data_ptr();
  return view;
}

Tensor new_tensor(std::string_view operation, std::span<const std::int64_t> shape, DType dtype,
                  Device device) {
  const std::int32_t code = kDtypeCodes.at(static_cast<std::size_t>(dtype));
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

Tensor new_features(std::string_view operation, std::int64_t rows, std::int64_t channels,
                    const ConstTensorView& like) {
  const auto require_within = [&](std::int64_t count, std::int64_t limit, const char* unit) {
    if (count <= limit) return;
    refuse(operation, "got " + std::to_string(count) + unit + ", but the limit is " +
                          std::to_string(limit) + unit);
  };
  require_within(rows, kMaxRows, " rows");
  require_within(channels, detail::kMaxChannels, " channels");
  return new_tensor(operation, std::array{rows, channels}, like.dtype, like.device);
}

Tensor new_like(std::string_view operation, const Tensor& tensor) {
  const Axes axes(tensor, "the weight");
  return new_tensor(operation, axes.sizes, axes.view.dtype, axes.view.device);
}

Tensor row_of(const Tensor& matrix, std::int64_t row) {
  const std::int64_t size = matrix.size(1);
  const std::int64_t stride = 1;
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch__reinterpret_tensor(matrix.get(), 1, &size, &stride, row * size, &handle));
  return Tensor(handle);
}

Tensor dense_copy(std::string_view operation, const Tensor& tensor) {
  Tensor copy = new_like(operation, tensor);
  TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(copy.get(), tensor.get(), 0));
  return copy;
}

Context context_on(Device device) {
  return {.device = device,
          .stream = device.type == DeviceType::kCuda ? current_stream(device.index) : nullptr,
          .allocator = detail::unowned(torch_allocator.value),
          .threads = detail::unowned(torch_threads.value)};
}

Tensor text_tensor(std::string_view text) {
  Tensor bytes = allocate_bytes(text.size(), Device::cpu());
  std::memcpy(bytes.mutable_data_ptr(), text.data(), text.size());
  return bytes;
}

std::string text_in(const Tensor& bytes, std::string_view name, std::int64_t longest) {
  const ConstTensorView view = read(bytes, name);
  if (view.device != Device::cpu() || view.dtype != DType::kInt32 || view.rank != 1)
    refuse(name, "must be a vector of int32 on the CPU");
  if (view.shape[0] > longest)
    refuse(name, detail::text("has ", view.shape[0], " bytes, but the limit is ", longest));
  std::string text(view.shape[0], '\0');
  for (std::int64_t at = 0; at < view.shape[0]; ++at)
    text[at] = static_cast<char>(detail::as_matrix(view).at<std::int32_t>(at, 0));
  return text;
}

}  // namespace voxact::binding
