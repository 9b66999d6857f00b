// Brute-force reductions in long double, and numbers in each dtype.

#ifndef TPS_TESTS_CORE_ORACLE_H_
#define TPS_TESTS_CORE_ORACLE_H_

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "cc/core/reductions.h"

namespace tps::test {

using Number = long double;
using Numbers = std::vector<Number>;

// The weights are all 1 if there are none. Positions are those of the rows along the axis.
inline Number Reduce(Reduction reduction, const Numbers& x, const Numbers& w,
                     const std::vector<int64_t>& positions) {
  const auto total = [&](auto term) {
    Number sum = 0;
    for (size_t at = 0; at < x.size(); ++at) sum += term(x[at], w[at]);
    return sum;
  };
  const Number sum = total([](Number v, Number weight) { return v * weight; });
  const Number mass = total([](Number, Number weight) { return weight; });
  const auto variance = [&] {
    return total([&](Number v, Number weight) { return weight * std::pow(v - sum / mass, 2); }) /
           mass;
  };
  switch (reduction) {
    case Reduction::kSum:
      return sum;
    case Reduction::kMean:
      return sum / mass;
    case Reduction::kSqrtN:
      return sum / std::sqrt(total([](Number, Number weight) { return weight * weight; }));
    case Reduction::kProd: {
      Number product = 1;
      for (const Number v : x) product *= v;
      return product;
    }
    case Reduction::kMin:
      return *std::min_element(x.begin(), x.end());
    case Reduction::kMax:
      return *std::max_element(x.begin(), x.end());
    case Reduction::kArgMin:
      return positions[std::min_element(x.begin(), x.end()) - x.begin()];
    case Reduction::kArgMax:
      return positions[std::max_element(x.begin(), x.end()) - x.begin()];
    case Reduction::kVar:
      return variance();
    case Reduction::kStd:
      return std::sqrt(variance());
    case Reduction::kLogSumExp:
      return std::log(total([](Number v, Number) { return std::exp(double(v)); }));
    case Reduction::kAttention:
      return total([](Number v, Number logit) { return v * std::exp(double(logit)); }) /
             total([](Number, Number logit) { return std::exp(double(logit)); });
    case Reduction::kFirst:
      return x.front();
    case Reduction::kLast:
      return x.back();
    case Reduction::kCount:
      break;
  }
  return x.size();
}

// An array of exactly its size, so that a sanitizer sees any access past it. It starts as NaN.
class Array {
 public:
  Array(DType dtype, int64_t size) : dtype_(dtype), bytes_(size * SizeOf(dtype), 0xff) {}

  // The numbers must be exact in the dtype, and normal in float16.
  Array(DType dtype, const Numbers& numbers) : Array(dtype, numbers.size()) {
    VisitDType(dtype, [&](auto tag) {
      auto* out = static_cast<typename decltype(tag)::Type*>(data());
      for (const Number number : numbers) Encode(number, *out++);
    });
  }

  void* data() { return bytes_.data(); }

  Number operator[](int64_t at) {
    return VisitDType(dtype_, [&](auto tag) {
      return Decode(static_cast<typename decltype(tag)::Type*>(data())[at]);
    });
  }

 private:
  template <class T>
  static void Encode(Number number, T& out) {
    if constexpr (std::is_arithmetic_v<T>) {
      out = static_cast<T>(number);
    } else {
      const float single = number;
      uint32_t bits;
      std::memcpy(&bits, &single, sizeof bits);
      const uint32_t half = number == 0             ? 0
                            : std::isfinite(number) ? ((bits & 0x7fffffff) >> 13) - (112 << 10)
                                                    : bits >> 13 & 0x7fff;
      out.bits = std::is_same_v<T, BFloat16> ? bits >> 16 : half | (bits >> 31 << 15);
    }
  }

  template <class T>
  static Number Decode(T value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      const int digits = std::is_same_v<T, BFloat16> ? 7 : 10, bias = (1 << (14 - digits)) - 1;
      const int exponent = (value.bits & 0x7fff) >> digits;
      const int fraction = value.bits % (1 << digits) + (exponent ? 1 << digits : 0);
      if (exponent > 2 * bias)
        return fraction > 1 << digits ? NAN : value.bits >> 15 ? -INFINITY : INFINITY;
      return std::ldexp(value.bits >> 15 ? -fraction : fraction,
                        std::max(exponent, 1) - bias - digits);
    }
  }

  DType dtype_;
  std::vector<unsigned char> bytes_;
};

}  // namespace tps::test

#endif  // TPS_TESTS_CORE_ORACLE_H_
