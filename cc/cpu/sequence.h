// Every grouping, lowered to ranges over one sequence of entries.

#ifndef TPS_CPU_SEQUENCE_H_
#define TPS_CPU_SEQUENCE_H_

#include <cstdint>

#include "cc/core/problem.h"
#include "cc/cpu/groups.h"

namespace tps::cpu {

// The entries are the positions of all slices, less the masked ones, in the order of their groups.
struct Sequence {
  int64_t PositionOf(int64_t entry) const { return positions ? positions[entry] : entry; }
  int64_t RowOf(int64_t entry) const { return source.lookup ? source.lookup[entry] : entry; }

  Groups groups;        // of all slices
  bool ordered = true;  // no group starts before the one before it ends
  int64_t entries = 0;
  const int64_t* positions = nullptr;  // of each entry, unless that is its own number
  Source source;
};

// Throws InvalidArgument for a bad index. With a gather, and backward for groups that are not
// ordered, every entry is in some group.
Sequence Lower(const Problem& problem, bool backward, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_SEQUENCE_H_
