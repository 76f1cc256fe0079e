// Feature rows, moved 16 bytes at a time.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "core/element.h"

namespace voxact::detail {

inline constexpr int kPackBytes = 16;

/// Adjacent elements as they lie in memory. Loading one does not wait for it, as converting would.
struct alignas(kPackBytes) [[gnu::may_alias]] Pack {
  std::array<std::uint32_t, 4> words;
};

/// The elements of type E that fill a pack, in the type that they are summed in.
template <class E>
struct alignas(kPackBytes) Values {
  using Number = std::conditional_t<std::is_same_v<E, double>, double, float>;
  static constexpr int kWidth = kPackBytes / sizeof(E);

  std::array<Number, kWidth> numbers;

  VOXACT_HD Number& operator[](int lane) { return numbers[lane]; }
  VOXACT_HD Number operator[](int lane) const { return numbers[lane]; }

  /// `make(lane)` in each lane.
  template <class Make>
  static VOXACT_HD Values each(const Make& make) {
    Values values;
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) values[lane] = make(lane);
    return values;
  }

  static VOXACT_HD Values of(const Pack& pack) {
    const auto elements = reinterpret_bits<std::array<E, kWidth>>(pack);
    return each([&](int lane) { return static_cast<Number>(elements[lane]); });
  }

  /// From memory that holds them as Numbers.
  static VOXACT_HD Values of_numbers(const Pack* packs) {
    std::array<Pack, sizeof(Values) / kPackBytes> loaded;
    VOXACT_UNROLL
    for (std::size_t at = 0; at < loaded.size(); ++at) loaded[at] = packs[at];
    return reinterpret_bits<Values>(loaded);
  }

  [[nodiscard]] VOXACT_HD Pack rounded() const {
    std::array<E, kWidth> elements;
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) elements[lane] = E(numbers[lane]);
    return reinterpret_bits<Pack>(elements);
  }

  VOXACT_HD void add_products(const Values& left, const Values& right) {
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) numbers[lane] += left[lane] * right[lane];
  }

  VOXACT_HD void add(const Values& other, Number weight = 1) {
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) numbers[lane] += other[lane] * weight;
  }
};

/// A matrix whose rows are read and written by packs: in one access where its layout allows, and
/// else element by element. Past the last column a pack reads zeros and writes nothing.
template <class Void>
struct BasicPacked {
  BasicMatrix<Void> matrix;
  int columns = 0;
  bool aligned = false;

  BasicPacked() = default;
  BasicPacked(const BasicMatrix<Void>& rows, std::int64_t width)
      : matrix(rows), columns(static_cast<int>(width)) {
    const int run = kPackBytes / size_of(rows.dtype);
    aligned = rows.column_stride == 1 && columns % run == 0 && rows.row_stride % run == 0 &&
              reinterpret_cast<std::uintptr_t>(rows.data) % kPackBytes == 0;
  }
  BasicPacked(const BasicTensorView<Void>& view) : BasicPacked(as_matrix(view), view.shape[1]) {}

  [[nodiscard]] VOXACT_HD bool present() const { return matrix.data != nullptr; }
  /// How many packs cover a row.
  [[nodiscard]] int packs() const { return ceil_div(columns, kPackBytes / size_of(matrix.dtype)); }

  template <class E>
  [[nodiscard]] VOXACT_HD Pack load(std::int64_t row, int pack) const {
    constexpr int kWidth = Values<E>::kWidth;
    if (aligned) return reinterpret_cast<const Pack*>(&matrix.template at<E>(row, 0))[pack];
    std::array<E, kWidth> elements = {};
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      const int column = pack * kWidth + lane;
      if (column < columns) elements[lane] = matrix.template at<E>(row, column);
    }
    return reinterpret_bits<Pack>(elements);
  }

  template <class E>
  VOXACT_HD void store(std::int64_t row, int pack, const Values<E>& values) const {
    constexpr int kWidth = Values<E>::kWidth;
    if (aligned) {
      reinterpret_cast<Pack*>(&matrix.template at<E>(row, 0))[pack] = values.rounded();
      return;
    }
    VOXACT_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      const int column = pack * kWidth + lane;
      if (column < columns) matrix.template at<E>(row, column) = E(values[lane]);
    }
  }
};

using Packed = BasicPacked<void>;
using ConstPacked = BasicPacked<const void>;

/// A step's item, taken as a pack of a row.
struct PackOfRow {
  std::int64_t row;
  int pack;

  VOXACT_HD PackOfRow(std::int64_t item, int packs)
      : row(item / packs), pack(static_cast<int>(item - row * packs)) {}
};

/// Calls `work.operator()<E>()` with the element type of a floating `dtype`.
template <class Work>
void with_element(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::kFloat16: return work.template operator()<Float16>();
    case DType::kBFloat16: return work.template operator()<BFloat16>();
    case DType::kFloat32: return work.template operator()<float>();
    default: return work.template operator()<double>();
  }
}

}  // namespace voxact::detail
