// Reads the sorted edges of cc/core/edges.h. They are an input like any other, so nothing in them
// is trusted to be in range.

#ifndef TPS_CPU_SORTED_EDGES_H_
#define TPS_CPU_SORTED_EDGES_H_

#include <optional>

#include "cc/core/problem.h"
#include "cc/cpu/host.h"

namespace tps::cpu {

// Those that are in a group. Their values are in range. So are their positions, unless they are by
// row and there are no weights.
struct SortedEdges {
  int64_t count;
  const int32_t *keys, *values, *positions;
};

// There are none if the problem has to sort for itself.
std::optional<SortedEdges> ReadSortedEdges(const Problem& problem, bool by_rows, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_SORTED_EDGES_H_
