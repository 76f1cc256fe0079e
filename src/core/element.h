// Elements of every dtype, and strided access to them.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/portable.h"
#include "voxact/tensor.h"

namespace voxact::detail {

template <class To, class From>
VOXACT_HD To reinterpret_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// IEEE binary16. Conversion rounds to nearest, ties to even, as the GPU does.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;

  VOXACT_HD explicit Float16(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto all = reinterpret_bits<std::uint32_t>(value);
    const std::uint32_t size = all & 0x7fffffffU;
    // Adding 0.5 shifts a subnormal's bits into place, and the addition does the rounding.
    const auto subnormal =
        reinterpret_bits<std::uint32_t>(reinterpret_bits<float>(size) + 0.5F) - 0x3f000000U;
    const std::uint32_t normal = (size - (112U << 23) + 0xfffU + ((size >> 13) & 1U)) >> 13;
    const std::uint32_t special = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
    const std::uint32_t finite = size < (113U << 23) ? subnormal : normal;
    bits = static_cast<std::uint16_t>(((all >> 16) & 0x8000U) |
                                      (size >= (143U << 23) ? special : finite));
#endif
  }

  VOXACT_HD explicit operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t size = bits & 0x7fffU;
    const auto subnormal =
        reinterpret_bits<std::uint32_t>(static_cast<float>(static_cast<int>(size)) * 0x1p-24F);
    const std::uint32_t normal = (size << 13) + (size >= 0x7c00U ? 224U << 23 : 112U << 23);
    return reinterpret_bits<float>(((bits & 0x8000U) << 16) | (size < 0x400U ? subnormal : normal));
#endif
  }
};

/// The upper half of a float32. Conversion rounds to nearest, ties to even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;

  VOXACT_HD explicit BFloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto all = reinterpret_bits<std::uint32_t>(value);
    const bool nan = (all & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>(nan ? 0x7fffU : (all + 0x7fffU + ((all >> 16) & 1U)) >> 16);
#endif
  }

  VOXACT_HD explicit operator float() const {
    return reinterpret_bits<float>(static_cast<std::uint32_t>(bits) << 16);
  }
};

VOXACT_HD constexpr int size_of(DType dtype) {
  if (dtype == DType::kFloat16 || dtype == DType::kBFloat16) return 2;
  return dtype == DType::kFloat32 || dtype == DType::kInt32 ? 4 : 8;
}

VOXACT_HD constexpr bool is_integer(DType dtype) {
  return dtype == DType::kInt32 || dtype == DType::kInt64;
}

/// The dtype that products of `dtype` are summed in.
constexpr DType accumulator_of(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

/// A strided matrix whose dtype is known at run time. A vector is one column.
template <class Void>
struct BasicMatrix {
  Void* data = nullptr;
  DType dtype = DType::kFloat32;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  template <class T>
  [[nodiscard]] VOXACT_HD auto& at(std::int64_t row, std::int64_t column) const {
    using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;
    return static_cast<Element*>(data)[row * row_stride + column * column_stride];
  }

  template <class T>
  [[nodiscard]] VOXACT_HD T load(std::int64_t row, std::int64_t column = 0) const {
    switch (dtype) {
      case DType::kFloat16: return static_cast<T>(static_cast<float>(at<Float16>(row, column)));
      case DType::kBFloat16: return static_cast<T>(static_cast<float>(at<BFloat16>(row, column)));
      case DType::kFloat32: return static_cast<T>(at<float>(row, column));
      case DType::kFloat64: return static_cast<T>(at<double>(row, column));
      case DType::kInt32: return static_cast<T>(at<std::int32_t>(row, column));
      default: return static_cast<T>(at<std::int64_t>(row, column));
    }
  }

  template <class T>
  VOXACT_HD void store(std::int64_t row, std::int64_t column, T value) const {
    switch (dtype) {
      case DType::kFloat16: at<Float16>(row, column) = Float16(static_cast<float>(value)); break;
      case DType::kBFloat16: at<BFloat16>(row, column) = BFloat16(static_cast<float>(value)); break;
      case DType::kFloat32: at<float>(row, column) = static_cast<float>(value); break;
      case DType::kFloat64: at<double>(row, column) = static_cast<double>(value); break;
      case DType::kInt32: at<std::int32_t>(row, column) = static_cast<std::int32_t>(value); break;
      default: at<std::int64_t>(row, column) = static_cast<std::int64_t>(value);
    }
  }

  /// The address of an element, for code that does not need its type.
  [[nodiscard]] VOXACT_HD Void* address(std::int64_t row, std::int64_t column = 0) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
    return static_cast<Byte*>(data) + (row * row_stride + column * column_stride) * size_of(dtype);
  }

  /// The matrix from `column` on. A null one stays null.
  [[nodiscard]] BasicMatrix from_column(std::int64_t column) const {
    return {data != nullptr ? address(0, column) : nullptr, dtype, row_stride, column_stride};
  }
  [[nodiscard]] BasicMatrix from_row(std::int64_t row) const {
    return {data != nullptr ? address(row) : nullptr, dtype, row_stride, column_stride};
  }

  [[nodiscard]] VOXACT_HD BasicMatrix<const void> read_only() const {
    return {data, dtype, row_stride, column_stride};
  }
};

using Matrix = BasicMatrix<void>;
using ConstMatrix = BasicMatrix<const void>;

template <class Void>
BasicMatrix<Void> as_matrix(const BasicTensorView<Void>& view) {
  return {view.data, view.dtype, view.strides[0], view.rank > 1 ? view.strides[1] : 1};
}

}  // namespace voxact::detail
