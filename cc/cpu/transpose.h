// From the row that each entry reads to the entries that read each row.

#ifndef TPS_CPU_TRANSPOSE_H_
#define TPS_CPU_TRANSPOSE_H_

#include "cc/cpu/lists.h"

namespace tps::cpu {

// Each row that is read, in ascending order, and its list of values in the order of their entries.
struct Readers {
  const int64_t* rows;
  Lists lists;
};

// Each entry has a row below `table` and a value below `bound`, which is its own number if there
// are no values. A large table costs nothing.
Readers Transpose(Indices rows, Indices values, int64_t entries, int64_t table, int64_t bound,
                  Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_TRANSPOSE_H_
