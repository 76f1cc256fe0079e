#include "conv/operand.h"

#include <bit>

#include "core/copy_steps.h"
#include "core/packs.h"

namespace voxact::detail::gpu {

int Operand::piece() const {
  if (matrix.column_stride != 1) return 0;
  const auto lengths = bytes(columns) | bytes(matrix.row_stride) | bytes(plane_stride);
  return 1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(matrix.data) |
                               static_cast<std::uintptr_t>(lengths | kLargestPiece));
}

Operand padded_copy(const Operand& operand, Scratch use, Backend& backend) {
  const int columns = round_up(operand.columns, kPackBytes / size_of(operand.matrix.dtype));
  const std::int64_t plane = operand.rows * columns;
  const OwnedMatrix copy =
      scratch_matrix(use, operand.matrix.dtype, operand.planes * operand.rows, columns, backend);
  const ConstPacked from(operand.matrix, operand.columns);
  backend.run(PadRows{from, operand.plane_stride, operand.rows, from.packs(),
                      static_cast<Pack*>(copy.matrix.data)},
              operand.rows * from.packs(), operand.planes);
  return {copy.matrix.read_only(), operand.rows, columns, operand.planes, plane, copy.memory};
}

Operand streamable(const Operand& operand, int piece, Scratch use, Backend& backend) {
  const StreamedRows rows = operand.streamed();
  const bool pitch_fits = rows.pitch == operand.bytes(operand.matrix.row_stride);
  return pitch_fits && rows.piece >= piece ? operand : padded_copy(operand, use, backend);
}

}  // namespace voxact::detail::gpu
