#ifndef TPS_CORE_DTYPE_H_
#define TPS_CORE_DTYPE_H_

#include <cstdint>
#include <type_traits>

#include "cc/core/inline.h"

namespace tps {

// Of data. They are bits, so that a set of them is a number.
enum Kind { kFloat = 1, kInteger = 2, kComplex = 4, kBool = 8 };

// Bool data arrives as kUInt8, and complex data as pairs of reals.
enum class DType {
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
};

// Storage only: arithmetic on 16-bit floats happens in float32.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
struct Tag {
  using Type = T;
};

template <class T>
constexpr bool kIsFloat = !std::is_integral_v<T>;

// The type that float data is accumulated in, and that its weights have.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Visitor>
inline __attribute__((always_inline)) auto VisitDType(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::kFloat16:
      return visit(Tag<Float16>{});
    case DType::kBFloat16:
      return visit(Tag<BFloat16>{});
    case DType::kFloat32:
      return visit(Tag<float>{});
    case DType::kFloat64:
      return visit(Tag<double>{});
    case DType::kInt8:
      return visit(Tag<int8_t>{});
    case DType::kInt16:
      return visit(Tag<int16_t>{});
    case DType::kInt32:
      return visit(Tag<int32_t>{});
    case DType::kInt64:
      return visit(Tag<int64_t>{});
    case DType::kUInt8:
      return visit(Tag<uint8_t>{});
    case DType::kUInt16:
      return visit(Tag<uint16_t>{});
    case DType::kUInt32:
      return visit(Tag<uint32_t>{});
    case DType::kUInt64:
      break;
  }
  return visit(Tag<uint64_t>{});
}

inline int64_t SizeOf(DType dtype) {
  return VisitDType(dtype, [](auto tag) { return sizeof(typename decltype(tag)::Type); });
}

inline bool IsFloat(DType dtype) {
  return VisitDType(dtype, [](auto tag) { return kIsFloat<typename decltype(tag)::Type>; });
}

inline DType RealOf(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

}  // namespace tps

#endif  // TPS_CORE_DTYPE_H_
