#pragma once

#include <cstdint>

namespace voxact::detail::gpu {

inline constexpr int kGroupThreads = 128;

/// Where 16-byte `chunk` of `row` lies in a panel. This is the tensor cores' 128-, 64- or 32-byte
/// swizzle, which also spreads the eight rows of an ldmatrix over all banks.
template <int kRowBytes>
__device__ __forceinline__ std::uint32_t swizzled(unsigned row, unsigned chunk) {
  static_assert(kRowBytes == 32 || kRowBytes == 64 || kRowBytes == 128);
  return row * kRowBytes + (chunk ^ row / (128 / kRowBytes) % (kRowBytes / 16)) * 16;
}

/// The place `rows` below `place`, whose row shares no bit with `rows`. For a constant `rows`, it
/// is one instruction or none.
template <int kRowBytes>
__device__ __forceinline__ std::uint32_t swizzled_below(std::uint32_t place, unsigned rows) {
  return (place ^ swizzled<kRowBytes>(rows, 0) % kRowBytes) + rows * kRowBytes;
}

}  // namespace voxact::detail::gpu
