// From each kind of grouping to bounds.

#ifndef TPS_CPU_GROUPINGS_H_
#define TPS_CPU_GROUPINGS_H_

#include "cc/core/problem.h"
#include "cc/cpu/sequence.h"

namespace tps::cpu {

// Fills in all but the source. Unsorted ids set the positions, and leave out masked rows; for other
// groupings the entries are all positions. Throws InvalidArgument for a bad index.
Sequence ReadGrouping(const Problem& problem, Host& host);

// Whether a few samples show the ids to be unsorted.
bool LookUnsorted(const Problem& problem);

// Writes the group of each of the positions [begin, end) of a problem with ids. Groups count across
// slices, and are -1 for a row that is masked or in no group. Returns whether all ids are below the
// number of groups; those that are not count as -1.
bool ReadIds(const Problem& problem, int64_t begin, int64_t end, int64_t* groups);

// The same with visit(position, group).
template <class Visitor>
bool ForEachId(const Problem& problem, int64_t begin, int64_t end, Visitor visit) {
  constexpr int64_t kAtOnce = 512;
  bool sound = true;
  for (int64_t groups[kAtOnce]; begin < end; begin += kAtOnce) {
    const int64_t count = Least(kAtOnce, end - begin);
    sound &= ReadIds(problem, begin, begin + count, groups);
    for (int64_t at = 0; at < count; ++at) visit(begin + at, groups[at]);
  }
  return sound;
}

}  // namespace tps::cpu

#endif  // TPS_CPU_GROUPINGS_H_
