// From the row that each entry reads to the entries that read each row.

#ifndef TPS_CPU_TRANSPOSE_H_
#define TPS_CPU_TRANSPOSE_H_

#include <optional>

#include "cc/cpu/lists.h"

namespace tps::cpu {

// Each row that is read, in ascending order, and its list of values in the order of their entries.
struct Readers {
  const int64_t* rows;  // null if every row has a list, whether it is read or not
  Lists lists;
  Indices positions = {};  // of the entry of each value, for those who need them
};

// Each entry has a row below `table` and a value below `bound`, which is its own number if there
// are no values. A large table costs nothing.
Readers Transpose(Indices rows, Indices values, int64_t entries, int64_t table, int64_t bound,
                  Host& host);

// The same with a list for every row, and no choice of sort.
Readers TransposeAll(Indices rows, Indices values, int64_t entries, int64_t table, int64_t bound,
                     Host& host);

// As Transpose, for entries that are in the order of their rows. It has none unless they are.
std::optional<Readers> TransposeSorted(const int32_t* rows, const int32_t* values, int64_t entries,
                                       int64_t table, Host& host);

struct Sorted {
  int32_t *keys, *values, *positions;
};

// A stable sort of keys in [0, bound), with their values and positions. Where there are no
// positions, each has its own number.
void SortByKey(Indices keys, Indices values, Indices positions, int64_t count, int64_t bound,
               Sorted out, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_TRANSPOSE_H_
