#include "ops/copy.h"

#include "core/copy_steps.h"

namespace voxact::detail {

OwnedTensor new_tensor(DType dtype, std::initializer_list<std::int64_t> shape, Backend& backend) {
  std::int64_t bytes = size_of(dtype);
  for (const std::int64_t length : shape) bytes *= length;
  const auto memory = backend.allocate<std::byte>(bytes);
  return {memory, make_view(memory.data(), dtype, shape, backend.context().device)};
}

bool is_dense(const ConstTensorView& matrix) {
  return matrix.strides[0] == matrix.shape[1] && matrix.strides[1] == 1;
}

namespace {

/// The context's own back end, or the CPU's beside a GPU.
std::unique_ptr<Backend> backend_on(Device device, const Context& context) {
  return make_backend(device == context.device ? context : Context{.threads = context.threads},
                      "copy");
}

}  // namespace

void copy_matrix(const ConstTensorView& from, const TensorView& to, const Context& context) {
  const std::int64_t elements = from.shape[0] * from.shape[1];
  if (elements == 0) return;
  const auto source = backend_on(from.device, context);
  const auto pack = [&](const TensorView& dense) {
    source->run(
        CopyMatrices{.from = as_matrix(from), .to = as_matrix(dense), .columns = from.shape[1]},
        elements);
  };
  const std::size_t bytes = elements * size_of(from.dtype);
  if (from.device == to.device)
    return is_dense(from) ? source->copy(to.data, from.data, bytes) : pack(to);

  OwnedTensor packed;
  if (!is_dense(from)) {
    packed = new_tensor(from.dtype, {from.shape[0], from.shape[1]}, *source);
    pack(packed.view);
  }
  const void* const dense = is_dense(from) ? from.data : packed.view.data;
  if (from.device == context.device) return source->download(to.data, dense, bytes);
  backend_on(to.device, context)->upload(to.data, dense, bytes);
}

OwnedTensor copy_to(Device device, const ConstTensorView& matrix, Backend& backend) {
  const OwnedTensor copy = new_tensor(matrix.dtype, {matrix.shape[0], matrix.shape[1]},
                                      *backend_on(device, backend.context()));
  copy_matrix(matrix, copy.view, backend.context());
  return copy;
}

}  // namespace voxact::detail
