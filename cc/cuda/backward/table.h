// The gradient of a gathered x, the table: for each of its rows, a fold over the positions that use
// it.

#ifndef TPS_CUDA_BACKWARD_TABLE_H_
#define TPS_CUDA_BACKWARD_TABLE_H_

#include <cstdint>

#include "cc/cuda/backward/coverage.h"

namespace tps::cuda {

// What each position adds to its row of the table, in RealOf(dtype).
struct Terms {
  const void* data;
  // If so, `data` has a row for each group, which a position multiplies by any weight. Otherwise it
  // has a row for each position.
  bool by_group;
};

// Checks the gather indices, writes the dense or the sparse gradient, and ends the call.
void SumIntoTable(const Problem& problem, const Layout& layout, const Coverage& coverage,
                  Terms terms, const Gradients& gradients, Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_TABLE_H_
