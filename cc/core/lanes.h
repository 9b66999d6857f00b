#ifndef TPS_CORE_LANES_H_
#define TPS_CORE_LANES_H_

#include <cmath>
#include <limits>
#include <type_traits>

#include "cc/core/inline.h"

namespace tps {

// Reductions are written over a type V, a scalar or a vector, with operators and `?:`. Lanes<V> has
// the rest. This is the scalar version; cc/cpu/kernels/vector_math.h has the vector one.
template <class V, class = void>
struct Lanes {
  using Element = V;
  static TPS_INLINE V Splat(Element value) { return value; }
  // Both give `a` unless `b` beats it.
  static TPS_INLINE V Max(V a, V b) { return b > a ? b : a; }
  static TPS_INLINE V Min(V a, V b) { return b < a ? b : a; }
  static TPS_INLINE V MinusAbs(V v) { return -std::fabs(v); }
  static TPS_INLINE V Sqrt(V v) { return std::sqrt(v); }
  static TPS_INLINE V ExpOfNonPositive(V v) { return std::exp(v); }
  static TPS_INLINE V LogOfAtLeastOne(V v) { return std::log(v); }
  static TPS_INLINE V Quotient(V a, V b) { return a / b; }
};

template <class V>
using ElementOf = typename Lanes<V>::Element;

template <class V, class Number>
TPS_INLINE V Splat(Number value) {
  return Lanes<V>::Splat(static_cast<ElementOf<V>>(value));
}

template <class T>
struct Limits {
  using Std = std::numeric_limits<T>;
  static constexpr T kHighest = Std::has_infinity ? Std::infinity() : Std::max();
  static constexpr T kLowest = Std::has_infinity ? -Std::infinity() : Std::lowest();
  static constexpr T kNan = Std::quiet_NaN();
};

}  // namespace tps

#endif  // TPS_CORE_LANES_H_
