// Vectors of the target's width, and their way to and from memory.
//
// Everything in this folder is always inlined or has internal linkage, and calls no inline function
// of the standard library. Otherwise the linker could hand one target's copy to another.

#ifndef TPS_CPU_KERNELS_VECTOR_H_
#define TPS_CPU_KERNELS_VECTOR_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "cc/core/dtype.h"
#include "cc/core/inline.h"
#include "cc/cpu/kernels/prefetch.h"

namespace tps::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int kCount>
struct VectorType {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};

template <class T, int kCount = kVectorBytes / sizeof(T)>
using Vector = typename VectorType<T, kCount>::Type;

template <class V>
using LaneOf = std::decay_t<decltype(V{}[0])>;

template <class V>
constexpr int kLanes = sizeof(V) / sizeof(LaneOf<V>);

// Signed integers in the shape of V.
template <class V>
using IntegersLike =
    Vector<std::conditional_t<sizeof(LaneOf<V>) == 8, int64_t, int32_t>, kLanes<V>>;

template <class To, class From>
TPS_INLINE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class V>
TPS_INLINE V Iota() {
  V lanes{};
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes<V>; ++lane) lanes[lane] = lane;
  return lanes;
}

// True in the first `count` lanes, for `?:` over V. The count must fit in 32 bits.
template <class V>
TPS_INLINE auto FirstLanes(int64_t count) {
  using Integers = IntegersLike<V>;
  return Iota<Integers>() < static_cast<LaneOf<Integers>>(count);
}

using Floats = Vector<float>;
using Words = Vector<uint32_t>;
using Halves = Vector<uint16_t, kLanes<Floats>>;

TPS_INLINE Words ZeroExtend(Halves bits) {
  // GCC 12 would take three instructions for this one.
#if defined(__AVX512F__)
  return BitCast<Words>(_mm512_maskz_cvtepu16_epi32(-1, BitCast<__m256i>(bits)));
#elif defined(__AVX2__)
  return BitCast<Words>(_mm256_cvtepu16_epi32(BitCast<__m128i>(bits)));
#else
  return __builtin_convertvector(bits, Words);
#endif
}

// Converts each lane. GCC would narrow integers one lane at a time with AVX2, or to less than half.
template <class T, class V>
TPS_INLINE Vector<T, kLanes<V>> Cast(V lanes) {
#ifdef __AVX512F__
  if constexpr (std::is_integral_v<LaneOf<V>> && sizeof(V) == 64 && sizeof(T) < 4) {
    using Narrow = Vector<T, kLanes<V>>;
    const __m512i all = BitCast<__m512i>(lanes);
    if constexpr (kLanes<V> == 16 && sizeof(T) == 1)
      return BitCast<Narrow>(_mm512_maskz_cvtepi32_epi8(-1, all));
    if constexpr (kLanes<V> == 8 && sizeof(T) == 2)
      return BitCast<Narrow>(_mm512_maskz_cvtepi64_epi16(-1, all));
    if constexpr (kLanes<V> == 8 && sizeof(T) == 1)
      return BitCast<Narrow>(_mm_cvtsi128_si64(_mm512_maskz_cvtepi64_epi8(-1, all)));
  }
#elif defined(__AVX2__)
  if constexpr (std::is_integral_v<LaneOf<V>> && sizeof(V) == 32 && kLanes<V> == 8 &&
                sizeof(T) < 4) {
    const __m256i low = BitCast<__m256i>(lanes & (sizeof(T) == 1 ? 0xff : 0xffff));
    const __m128i halves =
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    if constexpr (sizeof(T) == 2) return BitCast<Vector<T, 8>>(halves);
    if constexpr (sizeof(T) == 1)
      return BitCast<Vector<T, 8>>(_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
  }
#endif
  return __builtin_convertvector(lanes, Vector<T, kLanes<V>>);
}

TPS_INLINE Floats Widen(Halves bits, BFloat16) { return BitCast<Floats>(ZeroExtend(bits) << 16); }

TPS_INLINE Halves Round(Floats values, BFloat16) {
  const Words bits = BitCast<Words>(values);
  const Words to_even = bits + 0x7fff + ((bits >> 16) & 1);
  return Cast<uint16_t>((values != values ? bits | 0x400000 : to_even) >> 16);
}

TPS_INLINE Floats Widen(Halves bits, Float16) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(-1, BitCast<__m256i>(bits));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(BitCast<__m128i>(bits));
#elif defined(__aarch64__)
  return __builtin_convertvector(BitCast<Vector<__fp16, 4>>(bits), Floats);
#else
  const auto magnitude = BitCast<Vector<int32_t>>(ZeroExtend(bits) & 0x7fff);
  const auto subnormal = __builtin_convertvector(magnitude, Floats) * 0x1p-24f;
  const auto normal = (magnitude << 13) + ((127 - 15) << 23);
  const auto large = BitCast<Floats>(magnitude >= 0x7c00 ? normal | 0x7f800000 : normal);
  const auto sign = (ZeroExtend(bits) & 0x8000) << 16;
  return BitCast<Floats>(BitCast<Words>(magnitude < 0x400 ? subnormal : large) | sign);
#endif
}

TPS_INLINE Halves Round(Floats values, Float16) {
#if defined(__AVX512F__)
  return BitCast<Halves>(_mm512_maskz_cvtps_ph(-1, values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return BitCast<Halves>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return BitCast<Halves>(__builtin_convertvector(values, Vector<__fp16, 4>));
#else
  const Words bits = BitCast<Words>(values) & 0x7fffffff;
  const Floats magnitude = BitCast<Floats>(bits);
  // Floats near 0.5 are spaced as float16 subnormals are, so this addition does the rounding.
  const Words subnormal = BitCast<Words>(magnitude + 0.5f) & 0x7ff;
  const Words normal = (bits - ((127 - 15) << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
  const Words beyond = values != values ? Words{} + 0x7e00 : Words{} + 0x7c00;
  const Words rounded = magnitude < 0x1p-14f ? subnormal : magnitude < 0x1p16f ? normal : beyond;
  return __builtin_convertvector(rounded | ((BitCast<Words>(values) >> 16) & 0x8000), Halves);
#endif
}

template <int kBytes, bool kSigned>
using Integer = std::conditional_t<kBytes == 2, std::conditional_t<kSigned, int16_t, uint16_t>,
                                   std::conditional_t<kSigned, int32_t, uint32_t>>;

// Widens by doubling, because GCC would take a greater step one lane at a time. Even so it
// takes several instructions where there is one.
template <class V, class From>
TPS_INLINE V Extend(From lanes) {
  using T = LaneOf<From>;
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 1 && sizeof(From) == 16 && sizeof(V) == 64) {
    const __m128i bytes = BitCast<__m128i>(lanes);
    return BitCast<V>(std::is_signed_v<T> ? _mm512_maskz_cvtepi8_epi32(-1, bytes)
                                          : _mm512_maskz_cvtepu8_epi32(-1, bytes));
  }
  if constexpr (std::is_same_v<From, Vector<int32_t, 8>> && sizeof(V) == 64 &&
                std::is_integral_v<LaneOf<V>>) {
    return BitCast<V>(_mm512_maskz_cvtepi32_epi64(-1, BitCast<__m256i>(lanes)));
  }
  if constexpr (std::is_same_v<From, Vector<float, 8>> && std::is_same_v<V, Vector<double>>) {
    return _mm512_maskz_cvtps_pd(-1, lanes);
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 1 && sizeof(From) == 8 && sizeof(V) == 32) {
    const __m128i bytes = _mm_cvtsi64_si128(BitCast<int64_t>(lanes));
    return BitCast<V>(std::is_signed_v<T> ? _mm256_cvtepi8_epi32(bytes)
                                          : _mm256_cvtepu8_epi32(bytes));
  }
  if constexpr (std::is_same_v<From, Vector<int32_t, 4>> && sizeof(V) == 32 &&
                std::is_integral_v<LaneOf<V>>) {
    return BitCast<V>(_mm256_cvtepi32_epi64(BitCast<__m128i>(lanes)));
  }
  if constexpr (std::is_same_v<From, Vector<float, 4>> && std::is_same_v<V, Vector<double>>) {
    return _mm256_cvtps_pd(lanes);
  }
#endif
  if constexpr (sizeof(V) > 2 * sizeof(From)) {
    using Twice = Vector<Integer<2 * sizeof(T), std::is_signed_v<T>>, kLanes<V>>;
    return Extend<V>(__builtin_convertvector(lanes, Twice));
  } else {
    return __builtin_convertvector(lanes, V);
  }
}

// For numbers from 0 to 2^52. Only AVX-512 has an instruction that takes any.
TPS_INLINE Vector<double> ToDoubles(Vector<int64_t> numbers) {
  return BitCast<Vector<double>>(numbers | BitCast<int64_t>(0x1p52)) - 0x1p52;
}

// Reads a whole vector's worth of T, and converts it.
template <class V, class T>
TPS_INLINE V Load(const T* from) {
  constexpr int kCount = kLanes<V>;
  if constexpr (std::is_arithmetic_v<T>) {
    Vector<T, kCount> raw;
    std::memcpy(&raw, from, sizeof raw);
    return Extend<V>(raw);
  } else {
    Halves bits{};
    std::memcpy(&bits, from, kCount * sizeof(T));
    const Floats floats = Widen(bits, T{});
    Vector<float, kCount> used;
    std::memcpy(&used, &floats, sizeof used);
    return __builtin_convertvector(used, V);
  }
}

template <class T, class V>
TPS_INLINE auto Convert(V value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return Cast<T>(value);
  } else {
    return Round(value, T{});
  }
}

template <class T, class V>
TPS_INLINE void Store(V value, T* to) {
  const auto raw = Convert<T>(value);
  std::memcpy(static_cast<void*>(to), &raw, sizeof raw);
}

// A store that goes past the caches, which spares reading the line that it replaces. `to` must be
// aligned to the vector.
template <class T, class V>
TPS_INLINE void Stream(V value, T* to) {
  [[maybe_unused]] const auto raw = Convert<T>(value);
#ifdef __AVX512F__
  if constexpr (sizeof raw == 64) return _mm512_stream_si512((__m512i*)to, BitCast<__m512i>(raw));
#endif
#ifdef __AVX2__
  if constexpr (sizeof raw == 32) return _mm256_stream_si256((__m256i*)to, BitCast<__m256i>(raw));
#endif
#ifdef __SSE2__
  if constexpr (sizeof raw == 16) return _mm_stream_si128((__m128i*)to, BitCast<__m128i>(raw));
#endif
  Store(value, to);
}

template <class T>
TPS_INLINE void StreamOne(T value, T* to) {
#ifdef __x86_64__
  if constexpr (sizeof(T) == 4) return _mm_stream_si32((int*)to, BitCast<int>(value));
  if constexpr (sizeof(T) == 8) return _mm_stream_si64((long long*)to, BitCast<long long>(value));
#endif
  *to = value;
}

// Copies fewer than 2 * kPart elements. A row's tail has the same length every time, so these
// branches cost less than AVX2's masked store does on AMD's cores.
template <int kPart, class T>
TPS_INLINE void CopyFew(const T* from, int64_t count, T* to) {
  if (count & kPart) {
    std::memcpy(to, from, kPart * sizeof(T));
    from += kPart;
    to += kPart;
  }
  if constexpr (kPart > 1) CopyFew<kPart / 2>(from, count, to);
}

// These two touch at most `room` elements, which must not be negative.
template <class V, class T>
TPS_INLINE V LoadAtMost(const T* from, int64_t room) {
  if (room >= kLanes<V>) return Load<V>(from);
#ifdef __AVX512F__
  if constexpr (sizeof(T) * kLanes<V> <= kVectorBytes) {
    const __m512i bytes = _mm512_maskz_loadu_epi8((uint64_t{1} << room * sizeof(T)) - 1, from);
    return Load<V>(reinterpret_cast<const T*>(&bytes));
  }
#endif
  T few[kLanes<V>] = {};
  CopyFew<kLanes<V> / 2>(from, room, few);
  return Load<V>(few);
}

template <class T, class V>
TPS_INLINE void StoreAtMost(V value, T* to, int64_t room) {
  if (room >= kLanes<V>) return Store(value, to);
#ifdef __AVX512F__
  if constexpr (sizeof(T) * kLanes<V> <= kVectorBytes) {
    __m512i bytes = {};
    Store(value, reinterpret_cast<T*>(&bytes));
    return _mm512_mask_storeu_epi8(to, (uint64_t{1} << room * sizeof(T)) - 1, bytes);
  }
#endif
  T few[kLanes<V>];
  Store(value, few);
  CopyFew<kLanes<V> / 2>(few, room, to);
}

// Makes it safe to read kReach elements from anywhere in an array, its end included, by turning
// reads near the end to a padded copy. Unlike a masked load, this exists on every target.
template <class T, int kReach>
class Padded {
 public:
  TPS_INLINE Padded(const T* data, int64_t size) {
    const int64_t copied = data ? Least<int64_t>(size, kReach) : 0;
    edge_ = data ? data + size - copied : nullptr;
    if (copied) std::memcpy(copy_, edge_, copied * sizeof(T));
  }
  TPS_INLINE const T* operator()(const T* at) const {
    return __builtin_expect(at < edge_, 1) ? at : copy_ + (at - edge_);
  }

 private:
  const T* edge_;
  T copy_[2 * kReach] = {};
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_VECTOR_H_
