// Which groups hold each slot.

#ifndef TPS_CUDA_BACKWARD_COVERAGE_H_
#define TPS_CUDA_BACKWARD_COVERAGE_H_

#include <cstdint>

#include "cc/cuda/layout.h"

namespace tps::cuda {

struct Coverage {
  __device__ bool Holds(int64_t slot) const { return holders[slot] != 0; }

  // The group of a slot that is held, if groups do not overlap. Bad splits can overlap unawares:
  // their gradient is spoiled later, and until then any group will do.
  __device__ int64_t Owner(int64_t slot) const { return Least(holders[slot], groups) - 1; }

  const int64_t* holders;  // for each slot, the sum of group + 1 over the groups that hold it
  int64_t groups;
};

// Also fills in the survey's `overlap`, unless the host knows that there is none.
Coverage Cover(const Layout& layout, Device& device);

// The layout in which each group has only its first or last row, with a survey of its own.
Layout KeepOneRow(const Layout& layout, Reduction reduction, Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_COVERAGE_H_
