// The gradient of a gathered x, the table: for each of its rows, a fold over the positions that use
// it. Each position's term is worked out as the fold reads it.

#ifndef TPS_CUDA_BACKWARD_TABLE_H_
#define TPS_CUDA_BACKWARD_TABLE_H_

#include <cstdint>
#include <vector>

#include "cc/cuda/backward/deliver.h"

namespace tps::cuda {

// Which row of the table each position uses. All zeros, it notes nothing.
struct Uses {
  // It reports a bad index. The entry of a position that no group holds is all zeros.
  __device__ void Note(int64_t position, const Stretch& stretch, const Entry& entry) const {
    if (entry.count < 0 || stretch.holders == Stretch::kSpoiled) faults.Report(0);
    if (!holders) return;
    positions.Set(position, entry.count > 0 ? entry.row : table_rows);
    holders[position] = stretch.holders;
  }

  Faults faults;
  int64_t table_rows;
  // If the table's gradient is wanted:
  KeyedItems positions;  // by their row, with those that use none last
  int64_t* holders;      // of each position
};

Uses AllocateUses(const Problem& problem, const Faults& faults, bool wants_x, Device& device);

// For the calls in which no other kernel notes them.
void NoteUses(const Uses& uses, const Layout& layout, const Coverage& coverage, Device& device);

// What one upstream adds to the table, for each position that uses it.
template <class A>
struct Terms {
  enum Kind {
    kScaled,      // the upstream of its group, times any factors. No other terms go with these
    kOfHolders,   // what the delivery has for the holders that the Uses noted
    kOfCoverage,  // the same, for those of the delivery's own coverage
    kOfPosition,  // the same, as if each position were a group
  };

  Kind kind;
  Delivery<A> delivery;
  const void* factors;  // for each position and head
};

// Writes the dense or the sparse gradient, if it is wanted, and ends the call.
template <class A>
void SumIntoTable(const Problem& problem, const Layout& layout, Uses uses,
                  const std::vector<Terms<A>>& terms, const Gradients& gradients, Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_TABLE_H_
