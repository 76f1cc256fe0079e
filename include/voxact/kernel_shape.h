#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include "voxact/export.h"

namespace voxact {

inline constexpr int kMaxDimension = 6;
inline constexpr int kMaxVolume = 1 << 15;

/// One value for all spatial axes, or one for each.
template <class T>
struct PerAxis {
  PerAxis(T value) : values{value} {}
  PerAxis(std::initializer_list<T> list) : values(list) {}
  PerAxis(std::vector<T> list) : values(std::move(list)) {}

  std::vector<T> values;
};

enum class Region : std::uint8_t {
  /// Every offset of the box, the first axis varying fastest. An odd size is centred; an even
  /// size covers 0 to size - 1.
  kCube,
  /// The centre, then for each axis 1 to r and -r to -1. Sizes are odd.
  kCross,
  /// `KernelShape::offsets`, in their order. `size` is not used.
  kCustom,
  /// 0 to size - 1 on each axis, the last axis varying fastest, as in torch's dense layers.
  kWindow,
};

/// With t the input's stride and d_k = offset_k * dilation - padding, a convolution is
/// out[u] = sum_k in[u + d_k * t] W[k], and a transposed one is out[c + d_k * t / stride] +=
/// in[c] W[k].
struct KernelShape {
  PerAxis<int> size = 3;
  PerAxis<int> stride = 1;
  PerAxis<int> dilation = 1;
  Region region = Region::kCube;
  std::vector<std::vector<int>> offsets = {};
  bool transposed = false;
  /// The output gets a row at every site of its grid that some input reaches.
  bool generative = false;
  PerAxis<int> padding = 0;
  /// The size of the output, in cells of its own grid from 0: one value, or one for each axis.
  /// Empty: it has no edge. A layer makes no row outside, and a row that is there anyway reads
  /// nothing. Where the output is the input, such a row reads itself, and no other row reads it.
  std::vector<int> bounds = {};
  /// The same for the batch index, which is then from 0 to samples - 1. 0: it has no bound.
  int samples = 0;
};

/// Throws InvalidArgument for a shape that no layer could use. It lists no offsets, so it takes a
/// cube or a window of any size, as pools do.
VOXACT_API void check_kernel_shape(const KernelShape& shape, int dimension);

/// The offsets of `shape` in the order of the weights, before dilation, padding and stride.
VOXACT_API std::vector<std::vector<int>> kernel_offsets(const KernelShape& shape, int dimension);

}  // namespace voxact
