#include "support/rig.h"

#include <cstdlib>
#include <limits>

namespace voxact::test {

using detail::size_of;

std::shared_ptr<void> WatchfulAllocator::allocate(std::size_t bytes, Device device, void* stream) {
  if (refuse_in-- == 0) throw OutOfMemory("refused by the test");
  const auto backend = detail::make_backend({.device = device, .stream = stream});
  // compute-sanitizer's initcheck would take the filling for a write.
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no test changes the environment.
  static const bool kFills = std::getenv("VOXACT_INITCHECK") == nullptr;
  const auto memory = kFills ? backend->to_device(std::vector<std::byte>(bytes, std::byte{0x7e}))
                             : backend->allocate<std::byte>(static_cast<std::int64_t>(bytes));
  ++live;
  return {memory.data(), [this, memory](void* /*held*/) { --live; }};
}

void Rig::SetUp() {
  context_ = {.device = GetParam(),
              .allocator = std::shared_ptr<Allocator>(std::shared_ptr<void>(), &allocator_)};
  if (on_gpu() && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  backend_ = detail::make_backend({.device = GetParam()});
}

Tensor tensor_on(detail::Backend& backend, DType dtype, std::initializer_list<std::int64_t> shape,
                 const std::vector<double>& values) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  std::vector<std::byte> bytes(count * size_of(dtype));
  const detail::Matrix host{bytes.data(), dtype, 1};
  const double poison = detail::is_integer(dtype) ? -7 : std::numeric_limits<double>::quiet_NaN();
  for (std::int64_t i = 0; i < count; ++i) host.store(i, 0, values.empty() ? poison : values.at(i));
  const auto memory = backend.to_device(bytes);
  return {memory, make_view(memory.data(), dtype, shape, backend.context().device)};
}

Tensor Rig::tensor(const Table& rows, DType dtype) {
  std::vector<double> values;
  for (const auto& row : rows) values.insert(values.end(), row.begin(), row.end());
  return tensor(dtype, {std::ssize(rows), rows.empty() ? 4 : std::ssize(rows[0])}, values);
}

std::vector<double> values_in(const Tensor& tensor, detail::Backend& backend) {
  const std::vector<std::byte> bytes = backend.fetch_all(tensor.memory);
  const detail::ConstMatrix host{bytes.data(), tensor.view.dtype, 1};
  std::vector<double> values(bytes.size() / size_of(host.dtype));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = host.load<double>(i);
  return values;
}

Table Rig::rows_of(const Tensor& tensor) {
  const std::vector<double> values = values_of(tensor);
  const std::int64_t columns = tensor.view.shape[1];
  Table rows;
  for (std::int64_t row = 0; row < tensor.view.shape[0]; ++row) {
    rows.emplace_back(values.begin() + row * columns, values.begin() + (row + 1) * columns);
  }
  return rows;
}

Voxels Rig::insert(const Points& points, const PerAxis<int>& stride) {
  return insert_coordinates(tensor(points, DType::kInt64), stride, context_);
}

Points Rig::points_of(const CoordinateMap& map) {
  const Tensor out = tensor(DType::kInt32, {map.fetch_rows(context_), 1 + map.dimension()});
  map.copy_coordinates(out, context_);
  return rows_of(out);
}

Table Rig::table_of(const VerifiedMap& map, const CoordinateMap& output) {
  const Tensor out = tensor(DType::kInt32, {map.volume(), output.fetch_rows(context_)});
  map.copy_table(out, context_);
  return rows_of(out);
}

}  // namespace voxact::test
