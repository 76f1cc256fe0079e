#include "conv/tensor_map.h"

#include <array>
#include <cstdlib>

#include "core/checks.h"
#include "runtime.h"

namespace voxact::detail::gpu {
namespace {

/// From the runtime, so that the library loads on a machine with no driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault), kName);
#else
  check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault), kName);
#endif
  if (function == nullptr) throw DeviceError(text("the NVIDIA driver has no ", kName));
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

TensorMap make_tensor_map(const StreamedRows& first, int rows, int planes, std::int64_t plane_pitch,
                          int box_rows) {
  static const auto encode = find_encoder();
  // Weights that are broadcast over the offsets are one plane.
  const bool stacked = plane_pitch != 0 && planes > 1;
  TensorMap made{.map = {},
                 .first_plane = plane_pitch < 0 ? planes - 1 : 0,
                 .plane_direction = plane_pitch < 0 ? -1 : static_cast<int>(stacked)};
  const std::array sizes{static_cast<cuuint64_t>(first.bytes), static_cast<cuuint64_t>(rows),
                         static_cast<cuuint64_t>(stacked ? planes : 1)};
  const std::array pitches{
      cuuint64_t{first.pitch},
      static_cast<cuuint64_t>(stacked ? std::abs(plane_pitch) : std::int64_t{first.pitch} * rows)};
  const std::array<cuuint32_t, 3> box{128, static_cast<cuuint32_t>(box_rows), 1};
  const std::array<cuuint32_t, 3> strides{1, 1, 1};
  const CUresult status = encode(
      &made.map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 3,
      const_cast<char*>(first.first + made.first_plane * plane_pitch), sizes.data(), pitches.data(),
      box.data(), strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError(text("describing the weights to the GPU failed with driver error ",
                           static_cast<int>(status)));
  }
  return made;
}

}  // namespace voxact::detail::gpu
