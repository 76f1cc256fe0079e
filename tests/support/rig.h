// A fixture that runs a test on each back end.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/backend.h"
#include "core/checks.h"
#include "support/oracle.h"
#include "voxact/voxact.h"

namespace voxact::test {

/// A tensor that owns its memory.
struct Tensor {
  detail::Buffer<std::byte> memory;
  TensorView view;

  operator ConstTensorView() const { return view; }
  operator TensorView() const { return view; }
};

/// `values` rounded to `dtype`. With none, the tensor is NaN, or -7 for integers.
Tensor tensor_on(detail::Backend& backend, DType dtype, std::initializer_list<std::int64_t> shape,
                 const std::vector<double>& values);
/// All of the tensor's memory, in its order.
std::vector<double> values_in(const Tensor& tensor, detail::Backend& backend);

/// Fills what it hands out with huge indices, so that following unwritten memory shows. It counts
/// what is live, and can refuse one allocation.
class WatchfulAllocator final : public Allocator {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes, Device device, void* stream) override;

  std::atomic<int> live = 0;
  std::atomic<int> refuse_in = -1;  ///< Counts allocations down; the one that finds 0 fails.
};

class Rig : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override;

  [[nodiscard]] bool on_gpu() const { return context_.device.type == DeviceType::kCuda; }

  Tensor tensor(DType dtype, std::initializer_list<std::int64_t> shape,
                const std::vector<double>& values = {}) {
    return tensor_on(*backend_, dtype, shape, values);
  }
  Tensor tensor(const Table& rows, DType dtype = DType::kInt32);
  std::vector<double> values_of(const Tensor& tensor) { return values_in(tensor, *backend_); }

  Voxels insert(const Points& points, const PerAxis<int>& stride = 1);
  CoordinateMap sites(const Points& points, const PerAxis<int>& stride = 1) {
    return insert(points, stride).map();
  }
  Points points_of(const CoordinateMap& map);
  Table table_of(const VerifiedMap& map, const CoordinateMap& output);

  WatchfulAllocator allocator_;
  Context context_;
  std::unique_ptr<detail::Backend> backend_;

 private:
  Table rows_of(const Tensor& tensor);
};

/// Matches a callable that throws `Exception` with all of `parts` in its message.
template <class Exception = InvalidArgument, class... Parts>
auto fails_with(const Parts&... parts) {
  return ::testing::ThrowsMessage<Exception>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

inline std::string device_name(const ::testing::TestParamInfo<Device>& info) {
  return info.param.type == DeviceType::kCpu ? "cpu" : "cuda";
}

#define VOXACT_ON_EACH_DEVICE(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::Values(Device::cpu(), Device::cuda()), device_name)

}  // namespace voxact::test
