// Hopper's warpgroup matrix instructions, behind names.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/element.h"

namespace voxact::detail::gpu::ptx {

/// Makes this thread's writes to shared memory visible to the tensor cores.
__device__ __forceinline__ void fence_shared_for_wgmma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void begin_wgmma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_wgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wait_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

/// Keeps the compiler from moving uses of `sums` across this point.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

/// Describes swizzled rows of `kRowBytes` at `address`. An operand whose rows run along N may have
/// several panels of them, `kPanelBytes` apart.
template <int kRowBytes, int kPanelBytes = 16>
__device__ __forceinline__ std::uint64_t describe(std::uint32_t address) {
  constexpr std::uint64_t kSwizzle = kRowBytes == 128 ? 1 : 2;
  constexpr std::uint64_t kEightRows = 8 * kRowBytes;
  return kSwizzle << 62 | kEightRows >> 4 << 32 | std::uint64_t{kPanelBytes >> 4} << 16 |
         address >> 4;
}

// The descriptors are operands 0 and 1, so that the sums have the same numbers for every N.
#define VOXACT_NAMES_32 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define VOXACT_NAMES_64 \
  VOXACT_NAMES_32       \
  ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define VOXACT_NAMES_96 \
  VOXACT_NAMES_64       \
  ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49"
#define VOXACT_NAMES_128 \
  VOXACT_NAMES_96        \
  ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"

#define VOXACT_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define VOXACT_SIXTEEN(i) \
  VOXACT_FOUR(i), VOXACT_FOUR(i + 4), VOXACT_FOUR(i + 8), VOXACT_FOUR(i + 12)
#define VOXACT_SUMS_32 VOXACT_SIXTEEN(0)
#define VOXACT_SUMS_64 VOXACT_SUMS_32, VOXACT_SIXTEEN(16)
#define VOXACT_SUMS_96 VOXACT_SUMS_64, VOXACT_SIXTEEN(32)
#define VOXACT_SUMS_128 VOXACT_SUMS_96, VOXACT_SIXTEEN(48)

#define VOXACT_ISSUE(n, type, transposed_operand)                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type          \
               " {" VOXACT_NAMES_##n "}, %0, %1, 1, 1, 1, 0, %" #transposed_operand ";" \
               : "+l"(a), "+l"(b), VOXACT_SUMS_##n                                      \
               : "n"(kRowsAlongN ? 1 : 0))

#define VOXACT_WGMMA(n, transposed_operand)                                                      \
  template <class Element, bool kRowsAlongN>                                                     \
  __device__ __forceinline__ void wgmma(float(&sums)[n / 2], std::uint64_t a, std::uint64_t b) { \
    if constexpr (std::is_same_v<Element, Float16>) {                                            \
      VOXACT_ISSUE(n, "f16", transposed_operand);                                                \
    } else {                                                                                     \
      VOXACT_ISSUE(n, "bf16", transposed_operand);                                               \
    }                                                                                            \
  }

// Starts sums += a b, for 64 rows, N columns and a depth of 16.
VOXACT_WGMMA(32, 18)
VOXACT_WGMMA(64, 34)
VOXACT_WGMMA(96, 50)
VOXACT_WGMMA(128, 66)

}  // namespace voxact::detail::gpu::ptx
