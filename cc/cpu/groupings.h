// From each kind of grouping to bounds.

#ifndef TPS_CPU_GROUPINGS_H_
#define TPS_CPU_GROUPINGS_H_

#include "cc/core/problem.h"
#include "cc/cpu/sequence.h"
#include "cc/cpu/sorted_edges.h"

namespace tps::cpu {

// Fills in all but the source. Unsorted ids set the positions, and leave out masked rows; for other
// groupings the entries are all positions. Throws InvalidArgument for a bad index.
Sequence ReadGrouping(const Problem& problem, Host& host);

// The edges with each key in [0, bound). There are none unless all keys are such, and ascend.
std::optional<Groups> GroupsOfKeys(Problem problem, const SortedEdges& edges, int64_t bound,
                                   Host& host);

// Whether there are ids, and a few samples show them to be unsorted.
bool LookUnsorted(const Problem& problem);

// Calls visit(first position, owners) for the positions [begin, end) of a problem with ids. Groups
// count across slices. Returns whether all ids are below the number of groups; those that are not
// count as no group.
template <class Visitor>
bool ForEachOwners(const Problem& problem, int64_t begin, int64_t end, Visitor visit) {
  const int64_t rows = problem.rows;
  const auto read_ids = FindIndexKernels().read_ids;
  int64_t groups[kIdsPerBundle + kOwnersAhead + kSlack];
  bool sound = true;
  for (int64_t first = begin; first < end;) {
    int64_t count = 0;
    for (const int64_t stop = Least(first + kIdsPerBundle, end); first + count < stop;) {
      const int64_t position = first + count, slice = position / rows, row = position % rows;
      const int64_t size = Least(stop - position, rows - row);
      sound &= read_ids(problem.index, slice / problem.outer * rows + row, size, problem.groups,
                        slice * problem.groups, problem.mask ? problem.mask + position : nullptr,
                        groups + count);
      count += size;
    }
    std::fill_n(groups + count, kOwnersAhead, 0);
    visit(first, Owners{groups, count});
    first += count;
  }
  return sound;
}

}  // namespace tps::cpu

#endif  // TPS_CPU_GROUPINGS_H_
