#pragma once

#include <cuda.h>

#include <cstdint>

#include "conv/operand.h"

namespace voxact::detail::gpu {

/// A stack of matrices as Hopper's copy engine sees it: bytes, rows and planes. The map's planes
/// rise in memory, so plane `p` of the stack is its `first_plane + p * plane_direction`.
struct TensorMap {
  CUtensorMap map;
  int first_plane;
  int plane_direction;
};

/// Its boxes are 128 bytes of `box_rows` rows, swizzled. What lies outside the stack reads as
/// zeros.
TensorMap make_tensor_map(const StreamedRows& first, int rows, int planes, std::int64_t plane_pitch,
                          int box_rows);

}  // namespace voxact::detail::gpu
