// One sort of a graph's edges, for all the calls over them.
//
// An edge is an id and a gather index. Its key is one of the two and its value the other. Sorted
// edges are three rows of int32: the keys in ascending order, their values and their positions.
// Equal keys keep their order. Edges that are masked or in no group come last, with -1 in each row.
//
// They only spare work. A call still has its ids and gather, and sorts those itself if the sorted
// edges have no columns, or a key of kUnsorted. So it is also the call that names a bad index.
// It cannot afford to compare the two. With the edges of other indices its results mean nothing,
// but it stays in bounds and writes all of them.

#ifndef TPS_CORE_EDGES_H_
#define TPS_CORE_EDGES_H_

#include <optional>
#include <string>

#include "cc/core/array.h"
#include "cc/core/problem.h"

namespace tps {

inline constexpr int64_t kRowsOfSortedEdges = 3;
inline constexpr int32_t kUnsorted = INT32_MAX;

struct EdgesCall {
  // It has no columns unless there is one id, index and mask for each edge.
  Array Result() const;
  // For a result with columns: the edges, with as many groups and rows as int32 can number.
  Problem Read() const;

  Array ids, gather;
  std::optional<Array> mask;
  bool by_rows;  // the keys are the gather's
};

}  // namespace tps

#endif  // TPS_CORE_EDGES_H_
