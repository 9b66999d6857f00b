// From each kind of grouping to bounds.

#ifndef TPS_CPU_GROUPINGS_H_
#define TPS_CPU_GROUPINGS_H_

#include "cc/core/problem.h"
#include "cc/cpu/sequence.h"

namespace tps::cpu {

// Fills in all but the source. Unsorted ids set the positions, and leave out masked rows; for other
// groupings the entries are all positions. Throws InvalidArgument for a bad index.
Sequence ReadGrouping(const Problem& problem, Host& host);

// Whether there are ids, and a few samples show them to be unsorted.
bool LookUnsorted(const Problem& problem);

// Calls visit(position, group) for the positions [begin, end) of a problem with ids. Groups count
// across slices, and are -1 for a row that is masked or in no group. Returns whether all ids are
// below the number of groups; those that are not count as -1.
template <class Visitor>
bool ForEachId(const Problem& problem, int64_t begin, int64_t end, Visitor visit) {
  return problem.index.Visit([&problem, begin, end, visit](const auto* ids) {
    const int64_t rows = problem.rows, groups = problem.groups;
    const bool* const mask = problem.mask;
    bool sound = true;
    for (int64_t position = begin; position < end;) {
      const int64_t slice = position / rows, shift = (slice / problem.outer - slice) * rows;
      const int64_t first = slice * groups;
      for (const int64_t stop = Least(end, (slice + 1) * rows); position < stop; ++position) {
        const int64_t id = ids[position + shift];
        int64_t group = first + uint64_t(id);  // a bad id may wrap
        if (__builtin_expect_with_probability(uint64_t(id) >= uint64_t(groups), false, 1)) {
          sound &= id < 0;
          group = -1;
        }
        if (mask) group |= (mask[position] & 1) - 1;
        visit(position, group);
      }
    }
    return sound;
  });
}

}  // namespace tps::cpu

#endif  // TPS_CPU_GROUPINGS_H_
