#include "conv/operand.h"

#include "core/copy_steps.h"
#include "core/packs.h"

namespace voxact::detail::gpu {

bool Operand::is_in_chunks() const {
  return ConstPacked(matrix, columns).aligned && bytes(plane_stride) % kPackBytes == 0;
}

Operand streamable(Operand operand, Backend& backend) {
  const bool pitch_fits = operand.pitch() == operand.bytes(operand.matrix.row_stride);
  if (pitch_fits && operand.is_in_chunks()) return operand;
  const int columns = round_up(operand.columns, kPackBytes / size_of(operand.matrix.dtype));
  const std::int64_t plane = operand.rows * columns;
  const OwnedMatrix copy =
      backend.allocate_matrix(operand.matrix.dtype, operand.planes * operand.rows, columns);
  const ConstPacked from(operand.matrix, operand.columns);
  backend.run(PadRows{from, operand.plane_stride, operand.rows, from.packs(),
                      static_cast<Pack*>(copy.matrix.data)},
              operand.rows * from.packs(), operand.planes);
  return {copy.matrix.read_only(), operand.rows, columns, operand.planes, plane, copy.memory};
}

}  // namespace voxact::detail::gpu
