// The gradient of a gathered x, the table: for each of its rows, a fold over the slots that use it.

#ifndef TPS_CUDA_BACKWARD_TABLE_H_
#define TPS_CUDA_BACKWARD_TABLE_H_

#include <cstdint>

#include "cc/cuda/backward/coverage.h"
#include "cc/cuda/primitives.h"

namespace tps::cuda {

struct TableUses {
  KeyedItems slots;  // sorted by their row of the table, with those that are not held last
  // For a sparse gradient: how many distinct rows come before each rank.
  const int64_t* rows_before;
};

// For a sparse gradient it also fills in the survey's `table_rows`.
TableUses FindTableUses(const Problem& problem, const Layout& layout, Coverage coverage,
                        bool sparse, Device& device);

// What each slot adds to its row of the table, in RealOf(dtype).
struct SlotGradients {
  const void* data;
  // If so, `data` has a row for each group, which a slot multiplies by any weight. Otherwise it has
  // a row for each position.
  bool by_group;
};

// Writes the dense or the sparse gradient.
void SumIntoTable(const Problem& problem, const Layout& layout, Coverage coverage,
                  const TableUses& uses, SlotGradients terms, const Gradients& gradients,
                  Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_TABLE_H_
