// Every grouping, lowered to ranges over one sequence of entries.

#ifndef TPS_CPU_SEQUENCE_H_
#define TPS_CPU_SEQUENCE_H_

#include <cstdint>

#include "cc/core/problem.h"
#include "cc/cpu/lists.h"

namespace tps::cpu {

// The entries are the positions of all slices, less the masked ones, in the order of their groups.
struct Sequence {
  int64_t PositionOf(int64_t entry) const { return positions.Map(entry); }
  int64_t RowOf(int64_t entry) const { return source.lookup.Map(entry); }
  bool is_disjoint() const { return order == Order::kDisjoint; }
  Census census() const { return {groups.lengths, order, groups.count, entries, entries}; }

  Groups groups;  // of all slices
  Order order = Order::kDisjoint;
  int64_t entries = 0;
  Indices positions = {};  // of each entry, unless that is its own number or is not needed
  Source source;
  bool covers_all = false;  // whether every entry is known to be in a group
  // Once positions have been left out: the set of the others, and the groups and rows as before.
  const uint64_t* kept = nullptr;
  Groups in_positions = {};
  Source all_rows = {};
  Indices gathered = {};  // the table's row for each entry, if the grouping came with those
};

// Throws InvalidArgument for a bad index. With a gather, and backward for groups that are not
// disjoint, every entry is in some group.
Sequence Lower(const Job& job, Host& host);

// all[picks[0]], all[picks[1]], ... Where either is absent, it has 0, 1, ...
Indices PickIndices(Indices all, Indices picks, int64_t count, Host& host);

// The row of the table for each entry. Throws InvalidArgument for one that is none.
Indices GatheredRows(const Problem& problem, const Sequence& sequence, Host& host);

// Gives the job's weights to a source whose entries are at these positions.
void SetWeights(const Job& job, Indices positions, Source& source, Host& host);

// The way back, for their gradients. The sequence must have positions.
void PlaceWeights(const Problem& problem, const Sequence& sequence, const void* by_entry, void* out,
                  Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_SEQUENCE_H_
