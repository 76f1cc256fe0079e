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

/// Waits until at most `kPending` of the committed groups are unfinished.
template <int kPending = 0>
__device__ __forceinline__ void wait_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of `sums` across this point.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

__device__ __forceinline__ void pin(std::uint32_t (&fragment)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) asm volatile("" : "+r"(fragment[i])::"memory");
}

/// Describes swizzled rows of `kRowBytes` at `address`. An operand whose rows run along N may have
/// several panels of them, `kPanelBytes` apart.
template <int kRowBytes, int kPanelBytes = 16>
__device__ __forceinline__ std::uint64_t describe(std::uint32_t address) {
  constexpr std::uint64_t kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  constexpr std::uint64_t kEightRows = 8 * kRowBytes;
  return kSwizzle << 62 | kEightRows >> 4 << 32 | std::uint64_t{kPanelBytes >> 4} << 16 |
         address >> 4;
}

// The sums are an instruction's first operands, so that they have the same numbers for every N.
// clang-format off
#define VOXACT_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define VOXACT_NAMES_32 VOXACT_NAMES_16 \
  ", %8, %9, %10, %11, %12, %13, %14, %15"
#define VOXACT_NAMES_64 VOXACT_NAMES_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define VOXACT_NAMES_96 VOXACT_NAMES_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define VOXACT_NAMES_128 VOXACT_NAMES_96 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define VOXACT_NAMES_192 VOXACT_NAMES_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define VOXACT_NAMES_256 VOXACT_NAMES_192 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
// clang-format on

#define VOXACT_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define VOXACT_SIXTEEN(i) \
  VOXACT_FOUR(i), VOXACT_FOUR(i + 4), VOXACT_FOUR(i + 8), VOXACT_FOUR(i + 12)
#define VOXACT_SUMS_16 VOXACT_FOUR(0), VOXACT_FOUR(4)
#define VOXACT_SUMS_32 VOXACT_SIXTEEN(0)
#define VOXACT_SUMS_64 VOXACT_SUMS_32, VOXACT_SIXTEEN(16)
#define VOXACT_SUMS_96 VOXACT_SUMS_64, VOXACT_SIXTEEN(32)
#define VOXACT_SUMS_128 VOXACT_SUMS_96, VOXACT_SIXTEEN(48)
#define VOXACT_SUMS_192 VOXACT_SUMS_128, VOXACT_SIXTEEN(64), VOXACT_SIXTEEN(80)
#define VOXACT_SUMS_256 VOXACT_SUMS_192, VOXACT_SIXTEEN(96), VOXACT_SIXTEEN(112)

#define VOXACT_ISSUE(n, type, operands)                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" VOXACT_NAMES_##n "}, " operands ";"                        \
               : VOXACT_SUMS_##n                                               \
               : "l"(a), "l"(b), "n"(kRowsAlongM ? 1 : 0), "n"(kRowsAlongN ? 1 : 0))

#define VOXACT_WGMMA(n, operands)                                                                \
  template <class Element, bool kRowsAlongM, bool kRowsAlongN>                                   \
  __device__ __forceinline__ void wgmma(float(&sums)[n / 2], std::uint64_t a, std::uint64_t b) { \
    if constexpr (std::is_same_v<Element, Float16>) {                                            \
      VOXACT_ISSUE(n, "f16", operands);                                                          \
    } else {                                                                                     \
      VOXACT_ISSUE(n, "bf16", operands);                                                         \
    }                                                                                            \
  }

// Starts sums += a b, for 64 rows, N columns and a depth of 16.
VOXACT_WGMMA(16, "%8, %9, 1, 1, 1, %10, %11")
VOXACT_WGMMA(32, "%16, %17, 1, 1, 1, %18, %19")
VOXACT_WGMMA(64, "%32, %33, 1, 1, 1, %34, %35")
VOXACT_WGMMA(96, "%48, %49, 1, 1, 1, %50, %51")
VOXACT_WGMMA(128, "%64, %65, 1, 1, 1, %66, %67")
VOXACT_WGMMA(192, "%96, %97, 1, 1, 1, %98, %99")
VOXACT_WGMMA(256, "%128, %129, 1, 1, 1, %130, %131")

#define VOXACT_WGMMA_TF32(n, operands)                                                        \
  template <bool kAdd>                                                                        \
  __device__ __forceinline__ void wgmma_tf32(float(&sums)[n / 2], const std::uint32_t(&a)[4], \
                                             std::uint64_t b) {                               \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k8.f32.tf32.tf32 {" VOXACT_NAMES_##n \
                 "}, " operands ", 1, 1;"                                                     \
                 : VOXACT_SUMS_##n                                                            \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kAdd ? 1 : 0));    \
  }

// Starts sums = a b or sums += a b, for a depth of 8. The rows of `b` must run along the depth.
VOXACT_WGMMA_TF32(32, "{%16, %17, %18, %19}, %20, %21")
VOXACT_WGMMA_TF32(64, "{%32, %33, %34, %35}, %36, %37")
VOXACT_WGMMA_TF32(96, "{%48, %49, %50, %51}, %52, %53")
VOXACT_WGMMA_TF32(128, "{%64, %65, %66, %67}, %68, %69")

}  // namespace voxact::detail::gpu::ptx
