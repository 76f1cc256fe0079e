// PTX of sm_80, behind names. Shared-memory addresses are 32-bit.
#pragma once

#include <cstdint>

namespace voxact::detail::gpu::ptx {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// `value`, which the compiler then keeps in a register and does not work out again in a loop.
template <class T>
__device__ __forceinline__ T opaque(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

/// A load that the compiler does not move below a later branch.
__device__ __forceinline__ std::uint32_t load_now(const void* from) {
  std::uint32_t value;
  asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(from));
  return value;
}

/// Starts a copy of 16, 8 or 4 bytes to shared memory. If not `present`, it writes zeros and reads
/// nothing.
template <int kBytes = 16>
__device__ __forceinline__ void copy_or_zero(std::uint32_t to, const void* from, bool present) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from),
                 "r"(present ? kBytes : 0), "n"(kBytes)
                 : "memory");
  }
}

__device__ __forceinline__ void prefetch_to_l2(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

__device__ __forceinline__ void copy8(std::uint32_t to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(to), "l"(from) : "memory");
}

__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most `kPending` of this thread's committed groups are unfinished.
template <int kPending>
__device__ __forceinline__ void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Four 8 x 16-byte matrices; each lane names one row.
__device__ __forceinline__ void load_matrices(std::uint32_t (&to)[4], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(std::uint32_t (&to)[4],
                                                         std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ std::uint32_t load_shared(std::uint32_t from) {
  std::uint32_t value;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(value) : "r"(from) : "memory");
  return value;
}

__device__ __forceinline__ std::uint64_t load_shared8(std::uint32_t from) {
  std::uint64_t value;
  asm volatile("ld.shared.u64 %0, [%1];" : "=l"(value) : "r"(from) : "memory");
  return value;
}

__device__ __forceinline__ void load_shared16(std::uint32_t* words, std::uint32_t from) {
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(from)
               : "memory");
}

__device__ __forceinline__ void store_shared16(std::uint32_t to, const std::uint32_t (&words)[4]) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3])
               : "memory");
}

/// A store to global memory with no branch around it, which the work before it would sink into.
#define VOXACT_STORE_IF(Type, suffix_and_operands, ...)                                   \
  __device__ __forceinline__ void store_if(void* to, Type value, bool wanted) {           \
    asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p st.global." suffix_and_operands \
                 ";}" ::"l"(to),                                                          \
                 "r"(static_cast<int>(wanted)), __VA_ARGS__                               \
                 : "memory");                                                             \
  }

VOXACT_STORE_IF(uint4, "v4.u32 [%0], {%2, %3, %4, %5}", "r"(value.x), "r"(value.y), "r"(value.z),
                "r"(value.w))
VOXACT_STORE_IF(uint2, "v2.u32 [%0], {%2, %3}", "r"(value.x), "r"(value.y))
VOXACT_STORE_IF(std::uint32_t, "u32 [%0], %2", "r"(value))

#undef VOXACT_STORE_IF

/// Two roundings in one instruction; `low` comes first in memory.
__device__ __forceinline__ std::uint32_t pack_float16(float low, float high) {
  std::uint32_t bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

__device__ __forceinline__ std::uint32_t pack_bfloat16(float low, float high) {
  std::uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

__device__ __forceinline__ std::uint32_t round_to_tf32(float value) {
  std::uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// sums[0..3] += a b, for 16 rows, 8 columns and 32 bytes of depth.
#define VOXACT_MMA(name, shape_and_types)                                                         \
  __device__ __forceinline__ void name(float* sums, const std::uint32_t(&a)[4], std::uint32_t b0, \
                                       std::uint32_t b1) {                                        \
    asm("mma.sync.aligned." shape_and_types                                                       \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                              \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                          \
  }

VOXACT_MMA(mma_float16, "m16n8k16.row.col.f32.f16.f16.f32")
VOXACT_MMA(mma_bfloat16, "m16n8k16.row.col.f32.bf16.bf16.f32")
VOXACT_MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")

#undef VOXACT_MMA

}  // namespace voxact::detail::gpu::ptx
