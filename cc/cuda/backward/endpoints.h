// Finds the ranges that hold a position, with no atomics and in scratch that follows the number of
// ranges, whether they overlap or not.
//
// Sort all starts and ends together. A position's rank is that of the last endpoint at or before
// it, and a range holds it if the range's own two ranks enclose that. Now take a binary tree over
// the ranks, whose lowest nodes are small blocks. A range that holds a rank either has an endpoint
// in the same block, or it crosses exactly one of the block's ancestors from an endpoint in that
// ancestor's sibling. So each node folds those of its endpoints whose ranges cross its sibling, and
// a position takes a few ranges of its own block and one node on each level.
//
// Levels whose nodes are too long for any range to cross are left out, on the device. For disjoint
// ranges that is all of them.

#ifndef TPS_CUDA_BACKWARD_ENDPOINTS_H_
#define TPS_CUDA_BACKWARD_ENDPOINTS_H_

#include <cstdint>

#include "cc/cuda/layout.h"

namespace tps::cuda {

struct Endpoints {
  TPS_INLINE int64_t count() const { return sorted.count; }
  __device__ int64_t GroupAt(int64_t rank) const { return sorted.Item(rank) / 2; }

  // Whether the first `passed` endpoints have more starts than ends.
  __device__ bool AreOpenAfter(int64_t passed) const { return 2 * starts_before[passed] > passed; }

  // A level goes by the bits of the length of its nodes.
  TPS_INLINE int64_t NodesOn(int bits) const { return CeilDivide(count(), int64_t{1} << bits); }
  int64_t LongestNode() const { return (int64_t{1} << BitWidth(count() - 1)) / 2; }
  __device__ bool Uses(int bits) const { return FirstSlotOn(bits) < *live_slots; }

  // In a sequence that lists the endpoints once for each level.
  TPS_INLINE int64_t FirstSlotOn(int bits) const { return (bits - kEndpointBlockBits) * count(); }

  // The positions whose ranks lie in a node that some range crosses.
  __device__ Span PositionsOf(int bits, int64_t node) const {
    return {sorted.Key(node << bits), sorted.Key((node + 1) << bits)};
  }

  // Whether the range of this endpoint crosses the sibling of the node that the endpoint is in.
  __device__ bool Crosses(int bits, int64_t rank) const {
    const int64_t node = rank >> bits, other = partners[rank] >> bits;
    return node % 2 ? other < node - 1 : other > node + 1;
  }

  // The ranges that hold `rank` are those of take(group, 0), and those that each node of
  // take(number, bits) has folded. Nodes are numbered across levels, from the lowest. One loop
  // serves both, so that `take` is compiled once.
  template <class Take>
  __device__ void ForEachHolder(int64_t rank, Take take) const {
    const int64_t start = rank >> kEndpointBlockBits << kEndpointBlockBits;
    const int64_t end = Least(start + (1 << kEndpointBlockBits), count());
    int64_t first = 0;
#pragma unroll 1
    for (int64_t at = start;; ++at) {
      const int bits = at < end ? 0 : kEndpointBlockBits + static_cast<int>(at - end);
      int64_t number = -1;
      if (bits == 0) {
        if (at <= rank ? partners[at] > rank : partners[at] < start) number = GroupAt(at);
      } else {
        if (!Uses(bits)) return;
        if (const int64_t sibling = (rank >> bits) ^ 1; sibling < NodesOn(bits))
          number = first + sibling;
        first += NodesOn(bits);
      }
      if (number >= 0) take(number, bits);
    }
  }

  KeyedItems sorted;        // by position. Item 2g starts group g, and 2g + 1 ends it
  const int64_t* partners;  // for each rank, that of its range's other endpoint
  const int64_t* starts_before;
  const int64_t* live_slots;  // those of the levels that are used
  Bounds nodes;               // the slots of each
};

// It clears `faults`, and reports the bad ranges.
Endpoints SortEndpoints(const Bounds& ranges, const Faults& faults, Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_ENDPOINTS_H_
