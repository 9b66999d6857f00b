// Loops that store to addresses which they have just loaded.
//
// Many hosts forbid a load to pass a store whose address is not yet known, as a guard against
// Spectre. Each item would then wait for the one before, and such a loop take twice as long.

#ifndef TPS_CPU_BATCHES_H_
#define TPS_CPU_BATCHES_H_

#include <cstdint>

#include "cc/core/inline.h"

namespace tps::cpu {

template <class Value, int kCount, class Step, class... Later>
TPS_INLINE void TakeSteps(int64_t first, const Value (&values)[kCount], Step step, Later... later) {
  if constexpr (sizeof...(later) == 0) {
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) step(first + k, values[k]);
  } else {
    decltype(step(first, values[0])) results[kCount];
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) results[k] = step(first + k, values[k]);
    TakeSteps(first, results, later...);
  }
}

// For each of [at, end), calls read(at), and then each step(at, what the last returned). Several
// items take one step, in order, before any takes the next. So `read` must not depend on what the
// steps write.
template <int kCount = 8, class Read, class... Steps>
__attribute__((flatten)) TPS_INLINE void InBatches(int64_t at, int64_t end, Read read,
                                                   Steps... steps) {
  for (; at + kCount <= end; at += kCount) {
    decltype(read(at)) values[kCount];
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) values[k] = read(at + k);
    TakeSteps(at, values, steps...);
  }
  if constexpr (kCount > 1) InBatches<1>(at, end, read, steps...);
}

}  // namespace tps::cpu

#endif  // TPS_CPU_BATCHES_H_
