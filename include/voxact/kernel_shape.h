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
};

/// With t the input's stride, a convolution is out[u] = sum_k in[u + offset_k * dilation * t] W[k],
/// and a transposed one is out[c + offset_k * dilation * t / stride] += in[c] W[k].
struct KernelShape {
  PerAxis<int> size = 3;
  PerAxis<int> stride = 1;
  PerAxis<int> dilation = 1;
  Region region = Region::kCube;
  std::vector<std::vector<int>> offsets = {};
  bool transposed = false;
  /// The output gets a row at every site of its grid that some input reaches.
  bool generative = false;
};

/// The offsets of `shape` in the order of the weights, before dilation and stride scale them.
VOXACT_API std::vector<std::vector<int>> kernel_offsets(const KernelShape& shape, int dimension);

}  // namespace voxact
