#ifndef TPS_CORE_SPAN_H_
#define TPS_CORE_SPAN_H_

#include <cstdint>

#include "cc/core/inline.h"

namespace tps {

// [start, end)
struct Span {
  int64_t start, end;
  TPS_INLINE int64_t size() const { return end - start; }
};

}  // namespace tps

#endif  // TPS_CORE_SPAN_H_
