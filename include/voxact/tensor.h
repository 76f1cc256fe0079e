#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "voxact/error.h"

namespace voxact {

enum class DType : std::uint8_t { kFloat16, kBFloat16, kFloat32, kFloat64, kInt32, kInt64 };

enum class DeviceType : std::uint8_t { kCpu, kCuda };

struct Device {
  DeviceType type = DeviceType::kCpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceType::kCuda, index}; }
  friend constexpr bool operator==(Device, Device) = default;
};

inline constexpr int kMaxRank = 3;

/// Memory that the caller owns, with strides counted in elements. It must stay valid until the
/// work queued on it is done.
template <class Void>
struct BasicTensorView {
  Void* data = nullptr;
  DType dtype = DType::kFloat32;
  Device device = {};
  int rank = 0;
  std::array<std::int64_t, kMaxRank> shape = {};
  std::array<std::int64_t, kMaxRank> strides = {};

  /// A writable view serves as a read-only one.
  template <std::same_as<const void> ReadOnly>
  operator BasicTensorView<ReadOnly>() const {
    return {data, dtype, device, rank, shape, strides};
  }
};

using TensorView = BasicTensorView<void>;
using ConstTensorView = BasicTensorView<const void>;

/// A dense row-major view of elements of `dtype`. It is read-only when `data` is.
template <class T>
auto make_view(T* data, DType dtype, std::initializer_list<std::int64_t> shape,
               Device device = {}) {
  if (shape.size() > kMaxRank) throw InvalidArgument("make_view: a view has at most 3 axes");
  std::conditional_t<std::is_const_v<T>, ConstTensorView, TensorView> view{
      data, dtype, device, static_cast<int>(shape.size())};
  std::int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape.begin()[axis];
    view.strides[axis] = stride;
    stride *= view.shape[axis];
  }
  return view;
}

/// A dense row-major view of float, double, int32 or int64.
template <class T>
auto make_view(T* data, std::initializer_list<std::int64_t> shape, Device device = {}) {
  static_assert(std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8), "name the dtype");
  constexpr DType kFloat = sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  constexpr DType kInteger = sizeof(T) == 4 ? DType::kInt32 : DType::kInt64;
  return make_view(data, std::floating_point<T> ? kFloat : kInteger, shape, device);
}

}  // namespace voxact
