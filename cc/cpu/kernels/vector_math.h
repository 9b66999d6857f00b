// Lanes<V> for vectors.

#ifndef TPS_CPU_KERNELS_VECTOR_MATH_H_
#define TPS_CPU_KERNELS_VECTOR_MATH_H_

#include <limits>
#include <type_traits>

#include "cc/core/lanes.h"
#include "cc/cpu/kernels/vector.h"

namespace tps {

template <class V>
struct Lanes<V, std::enable_if_t<!std::is_arithmetic_v<V>>> {
  using Element = cpu::LaneOf<V>;
  using Bits =
      cpu::Vector<std::conditional_t<sizeof(Element) == 8, uint64_t, uint32_t>, cpu::kLanes<V>>;

  static constexpr bool kDouble = sizeof(Element) == 8;
  static constexpr int kFraction = kDouble ? 52 : 23;
  static constexpr int kBias = kDouble ? 1023 : 127;
  // ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
  static constexpr double kLn2High = 0.693145751953125;
  static constexpr double kLn2Low = 1.42860682030941723212e-6;

  // Subtracting 0 keeps the sign of -0, which adding it would lose.
  static TPS_INLINE V Splat(Element value) { return value - V{}; }

  static TPS_INLINE V Max(V a, V b) { return Beat<true>(a, b); }
  static TPS_INLINE V Min(V a, V b) { return Beat<false>(a, b); }

  static TPS_INLINE V MinusAbs(V v) {
    return cpu::BitCast<V>(cpu::BitCast<Bits>(v) | ~(~Bits{} >> 1));
  }

  static TPS_INLINE V Quotient(V a, V b) { return a / b; }

  static TPS_INLINE V Sqrt(V v) {
    // With -fno-math-errno this is one instruction.
    V roots;
    for (int lane = 0; lane < cpu::kLanes<V>; ++lane) {
      roots[lane] = kDouble ? __builtin_sqrt(v[lane]) : __builtin_sqrtf(v[lane]);
    }
    return roots;
  }

  // 2^n · exp(r) with |r| <= ln 2 / 2, by a polynomial in r. Subnormal results become 0.
  static TPS_INLINE V ExpOfNonPositive(V v) {
    const V shift = IntegerShift() + Element(kBias);
    const V shifted = v * Element(1.4426950408889634) + shift, n = shifted - shift;
    const V r = (v - n * Element(kLn2High)) - n * Element(kLn2Low);
    const V power = cpu::BitCast<V>(cpu::BitCast<Bits>(shifted) << kFraction);
    const V result = ExpSeries<0>(r, 1.0) * power;
    return v < Element((1 - kBias) * kLn2High) ? V{} : result;
  }

  // n · ln 2 + 2 atanh((m - 1) / (m + 1)) for v = 2^n · m with m within a factor √2 of 1.
  static TPS_INLINE V LogOfAtLeastOne(V v) {
    const Bits bits = cpu::BitCast<Bits>(v);
    const Bits exponent = (bits - cpu::BitCast<Bits>(Splat(0.7071067811865476))) >> kFraction;
    const V m = cpu::BitCast<V>(bits - (exponent << kFraction));
    const V n = cpu::BitCast<V>(cpu::BitCast<Bits>(IntegerShift()) + exponent) - IntegerShift();
    const V s = (m - Element(1)) / (m + Element(1));
    const V log = n * Element(kLn2High) + ((s + s) * AtanhSeries<1>(s * s) + n * Element(kLn2Low));
    return v != v ? v : log;
  }

 private:
  // x86 has this very instruction, but GCC would compare and blend.
  template <bool kMax>
  static TPS_INLINE V Beat(V a, V b) {
    [[maybe_unused]] constexpr int kFloatBytes = std::is_same_v<Element, float> * sizeof(V);
    [[maybe_unused]] constexpr int kDoubleBytes = std::is_same_v<Element, double> * sizeof(V);
#ifdef __AVX512F__
    if constexpr (kFloatBytes == 64)
      return kMax ? _mm512_maskz_max_ps(-1, b, a) : _mm512_maskz_min_ps(-1, b, a);
    if constexpr (kDoubleBytes == 64)
      return kMax ? _mm512_maskz_max_pd(-1, b, a) : _mm512_maskz_min_pd(-1, b, a);
#endif
#ifdef __AVX2__
    if constexpr (kFloatBytes == 32) return kMax ? _mm256_max_ps(b, a) : _mm256_min_ps(b, a);
    if constexpr (kDoubleBytes == 32) return kMax ? _mm256_max_pd(b, a) : _mm256_min_pd(b, a);
#endif
#ifdef __SSE2__
    if constexpr (kFloatBytes == 16) return kMax ? _mm_max_ps(b, a) : _mm_min_ps(b, a);
    if constexpr (kDoubleBytes == 16) return kMax ? _mm_max_pd(b, a) : _mm_min_pd(b, a);
#endif
    return kMax ? (b > a ? b : a) : (b < a ? b : a);
  }

  // Numbers near this one are spaced by 1, so adding it rounds to an integer, held in the low bits.
  static TPS_INLINE V IntegerShift() { return Splat(Element(int64_t{3} << (kFraction - 1))); }

  // For floats, a minimax fit is within 5e-9 of exp(r) with a term less than Taylor's series needs.
  template <int kTerm>
  static TPS_INLINE V ExpSeries(V r, double taylor) {
    constexpr float kFit[] = {
        1, 1, 0.49999994f, 0.1666652f, 0.041668393f, 0.008368781f, 0.0013814467f};
    const V coefficient = Splat(kDouble ? taylor : kFit[kDouble ? 0 : kTerm]);
    if constexpr (kTerm == (kDouble ? 13 : 6)) {
      return coefficient;
    } else {
      return ExpSeries<kTerm + 1>(r, taylor / (kTerm + 1)) * r + coefficient;
    }
  }

  template <int kPower>
  static TPS_INLINE V AtanhSeries(V square) {
    if constexpr (kPower == (kDouble ? 21 : 9)) {
      return Splat(1.0 / kPower);
    } else {
      return AtanhSeries<kPower + 2>(square) * square + Element(1.0 / kPower);
    }
  }
};

}  // namespace tps

#endif  // TPS_CPU_KERNELS_VECTOR_MATH_H_
