#pragma once

#include <cstdint>

#include "core/backend.h"

namespace voxact::detail::gpu {

/// A stack of matrices that a kernel streams row by row.
struct Operand {
  ConstMatrix matrix;
  std::int64_t rows;
  int columns;
  int planes = 1;
  std::int64_t plane_stride = 0;
  Buffer<std::byte> copy = {};

  /// Whether each row is a whole number of aligned 16-byte chunks.
  [[nodiscard]] bool is_in_chunks() const;

  [[nodiscard]] std::int64_t bytes(std::int64_t elements) const {
    return elements * size_of(matrix.dtype);
  }

  /// 32 bits make a row's address one instruction.
  [[nodiscard]] std::uint32_t pitch() const {
    return static_cast<std::uint32_t>(bytes(matrix.row_stride));
  }
};

/// `operand` itself where a kernel can stream it; otherwise a copy, padded with zeros.
Operand streamable(Operand operand, Backend& backend);

}  // namespace voxact::detail::gpu
