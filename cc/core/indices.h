#ifndef TPS_CORE_INDICES_H_
#define TPS_CORE_INDICES_H_

#include <cstdint>

#include "cc/core/inline.h"

namespace tps {

// An int32 or int64 array.
struct Indices {
  TPS_INLINE explicit operator bool() const { return data != nullptr; }

  TPS_INLINE int64_t operator[](int64_t at) const {
    return is_64_bit ? static_cast<const int64_t*>(data)[at]
                     : static_cast<const int32_t*>(data)[at];
  }

  // For a lookup, which where it is absent leaves each number as it is.
  TPS_INLINE int64_t Map(int64_t at) const { return data ? (*this)[at] : at; }

  // For hot loops: calls visit with a typed pointer.
  template <class Visitor>
  auto Visit(Visitor visit) const {
    return is_64_bit ? visit(static_cast<const int64_t*>(data))
                     : visit(static_cast<const int32_t*>(data));
  }

  const void* data = nullptr;
  bool is_64_bit = false;
};

}  // namespace tps

#endif  // TPS_CORE_INDICES_H_
