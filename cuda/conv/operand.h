#pragma once

#include <cstdint>

#include "core/capture.h"

namespace voxact::detail::gpu {

/// Rows as a kernel copies them. Lengths are in bytes.
struct StreamedRows {
  const char* first;
  std::uint32_t pitch;  ///< 32 bits make a row's address one instruction.
  int bytes;
  int piece;  ///< 16, 8 or 4: each row is a whole number of aligned pieces of this size.
};

/// A stack of matrices that a kernel streams row by row.
struct Operand {
  ConstMatrix matrix;
  std::int64_t rows;
  int columns;
  int planes = 1;
  std::int64_t plane_stride = 0;
  Buffer<std::byte> copy = {};

  /// The largest size, up to 16 bytes, of aligned pieces that make up each row. It is 0 if the
  /// elements of a row are not adjacent.
  [[nodiscard]] int piece() const;

  [[nodiscard]] std::int64_t bytes(std::int64_t elements) const {
    return elements * size_of(matrix.dtype);
  }

  [[nodiscard]] StreamedRows streamed() const {
    return {static_cast<const char*>(matrix.data),
            static_cast<std::uint32_t>(bytes(matrix.row_stride)), static_cast<int>(bytes(columns)),
            piece()};
  }
};

/// The least that an asynchronous copy can move, and the most.
inline constexpr int kSmallestPiece = 4;
inline constexpr int kLargestPiece = 16;

/// A dense copy, with each row padded with zeros to a multiple of 16 bytes.
Operand padded_copy(const Operand& operand, Scratch use, Backend& backend);

/// `operand` itself where a kernel can stream it in pieces of at least `piece` bytes; otherwise a
/// padded copy.
Operand streamable(const Operand& operand, int piece, Scratch use, Backend& backend);

}  // namespace voxact::detail::gpu
