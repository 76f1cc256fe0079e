// What code needs in order to run unchanged on the host and on the device.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define VOXACT_HD __host__ __device__ __forceinline__
#else
#define VOXACT_HD inline
#endif

#ifdef __CUDA_ARCH__
#define VOXACT_UNROLL _Pragma("unroll")
#define VOXACT_UNROLL_BY_4 _Pragma("unroll 4")
#define VOXACT_KEEP_LOOP _Pragma("unroll 1")
#else
#define VOXACT_UNROLL
#define VOXACT_UNROLL_BY_4
#define VOXACT_KEEP_LOOP
#endif

namespace voxact::detail {

using Row = std::int32_t;
inline constexpr Row kNoRow = -1;

/// The type that CUDA's 64-bit atomics take.
using Word64 = unsigned long long;

template <class A, class B>
VOXACT_HD constexpr A ceil_div(A value, B divisor) {
  return (value + divisor - 1) / divisor;
}

template <class A, class B>
VOXACT_HD constexpr A round_up(A value, B multiple) {
  return ceil_div(value, multiple) * multiple;
}

#ifdef __CUDA_ARCH__

/// a * b + c, rounded the same way wherever it is inlined.
template <class T>
VOXACT_HD T multiply_add(T a, T b, T c) {
  return fma(a, b, c);
}

VOXACT_HD int count_bits(Word64 bits) { return __popcll(bits); }
VOXACT_HD int lowest_bit(std::uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }

/// Writes `desired` to a word that is `empty`, and returns what the word held. Atomics on one word
/// take turns, so of a warp's threads that name it only the first goes, and tells the others.
/// The words of one launch lie within 32 GiB.
VOXACT_HD Word64 atomic_claim(Word64* word, Word64 empty, Word64 desired) {
  const auto number = static_cast<std::uint32_t>(reinterpret_cast<Word64>(word) / sizeof(Word64));
  const unsigned peers = __match_any_sync(__activemask(), number);
  const bool first = threadIdx.x % 32 == lowest_bit(peers);
  const Word64 held = first ? atomicCAS(word, empty, desired) : empty;
  if (__popc(peers) == 1) return held;
  const Word64 left = __shfl_sync(peers, held == empty ? desired : held, lowest_bit(peers));
  return first ? held : left;
}
/// Returns what the word held.
VOXACT_HD Word64 atomic_min(Word64* word, Word64 value) { return atomicMin(word, value); }
VOXACT_HD Word64 atomic_load(const Word64* word) {
  return *static_cast<const volatile Word64*>(word);
}
VOXACT_HD void atomic_store(Word64* word, Word64 value) {
  *static_cast<volatile Word64*>(word) = value;
}
VOXACT_HD void atomic_max(Word64* word, Word64 value) { atomicMax(word, value); }
/// atomic_max for a word that most threads leave as it is.
VOXACT_HD void raise_to(Word64* word, Word64 value) {
  if (atomic_load(word) < value) atomicMax(word, value);
}
template <class Word>
VOXACT_HD void atomic_add(Word* word, std::type_identity_t<Word> value) {
  atomicAdd(word, value);
}
VOXACT_HD void atomic_subtract(std::uint32_t* word, std::uint32_t value) { atomicSub(word, value); }
VOXACT_HD void atomic_clear(Row* word) { atomicExch(word, 0); }
template <class Word>
VOXACT_HD Word atomic_or(Word* word, Word bits) {
  return atomicOr(word, bits);
}

/// atomic_or for a word that all active threads of a warp share. Each bit that it changes is
/// returned to one thread.
VOXACT_HD std::uint32_t atomic_or_shared_word(std::uint32_t* word, std::uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  const unsigned peers = __activemask();
  bits = __reduce_or_sync(peers, bits);
  if (threadIdx.x % 32 != lowest_bit(peers)) return 0;
#endif
  return bits & ~atomicOr(word, bits);
}

#else

template <class T>
VOXACT_HD T multiply_add(T a, T b, T c) {
  return a * b + c;
}

VOXACT_HD int count_bits(Word64 bits) { return __builtin_popcountll(bits); }
VOXACT_HD int lowest_bit(std::uint32_t bits) { return __builtin_ctz(bits); }

VOXACT_HD Word64 atomic_claim(Word64* word, Word64 empty, Word64 desired) {
  __atomic_compare_exchange_n(word, &empty, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return empty;
}
VOXACT_HD Word64 atomic_load(const Word64* word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
VOXACT_HD void atomic_store(Word64* word, Word64 value) {
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
}
VOXACT_HD Word64 atomic_min(Word64* word, Word64 value) {
  Word64 seen = atomic_load(word);
  while (value < seen && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
  return seen;
}
VOXACT_HD void atomic_max(Word64* word, Word64 value) {
  Word64 seen = atomic_load(word);
  while (value > seen && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}
VOXACT_HD void raise_to(Word64* word, Word64 value) { atomic_max(word, value); }
template <class Word>
VOXACT_HD void atomic_add(Word* word, std::type_identity_t<Word> value) {
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
}
VOXACT_HD void atomic_subtract(std::uint32_t* word, std::uint32_t value) {
  __atomic_fetch_sub(word, value, __ATOMIC_RELAXED);
}
VOXACT_HD void atomic_clear(Row* word) { __atomic_store_n(word, 0, __ATOMIC_RELAXED); }
template <class Word>
VOXACT_HD Word atomic_or(Word* word, Word bits) {
  return __atomic_fetch_or(word, bits, __ATOMIC_RELAXED);
}
VOXACT_HD std::uint32_t atomic_or_shared_word(std::uint32_t* word, std::uint32_t bits) {
  if ((__atomic_load_n(word, __ATOMIC_RELAXED) & bits) == bits) return 0;
  return bits & ~atomic_or(word, bits);
}

#endif

}  // namespace voxact::detail
