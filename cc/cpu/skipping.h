// The kernels that leave NaN out. Their monoids count the rows of each column.

#ifndef TPS_CPU_SKIPPING_H_
#define TPS_CPU_SKIPPING_H_

#include <cstdint>

#include "cc/core/missing.h"
#include "cc/cpu/kernels.h"

namespace tps::cpu {

// The counts have as many bits as the data.
inline constexpr int64_t kMostSkippingFloatRows = INT32_MAX;

// As Missing gives them for one reduction.
struct Ending {
  int64_t fewest, ddof;
  uint64_t empty;
  bool streams;
};

struct SkippingKernels {
  MonoidKernels forward;
  // It writes every result, the empty ones too.
  void (*finish)(States, int64_t elements, const Ending&, void* out) = nullptr;
};

using FindSkipping = SkippingKernels(Reduction, DType);

// Of the target in use, for what CanSkip allows.
FindSkipping FindSkippingKernels;

}  // namespace tps::cpu

#endif  // TPS_CPU_SKIPPING_H_
