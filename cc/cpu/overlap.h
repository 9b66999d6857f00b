// Groups that may overlap, in time that follows entries plus groups. See cc/core/range_tree.h.

#ifndef TPS_CPU_OVERLAP_H_
#define TPS_CPU_OVERLAP_H_

#include <cstdint>
#include <vector>

#include "cc/cpu/fold.h"
#include "cc/cpu/sequence.h"

namespace tps::cpu {

// Numbers the states that are kept for the levels above the entries. For each node there is the
// node itself, the nodes from it to the end of its block, and those from the block's start to it.
// A sequence that is cheaper to read range by range has no such levels.
class Tree {
 public:
  enum Kind { kSingle, kSuffix, kPrefix, kKinds };

  explicit Tree(const Sequence& sequence);

  int levels() const { return levels_; }
  int64_t nodes(int level) const { return entries_ >> (level * kFanOutBits); }
  int64_t per_kind() const { return offsets_[levels_]; }
  int64_t slots() const { return kKinds * per_kind(); }
  int64_t Slot(int kind, int level, int64_t node) const {
    return kind * per_kind() + offsets_[level] + node;
  }

  // The entries of a range that its slots stand for: whole blocks, or none at the range's end.
  Span Middle(Span range) const {
    const Span blocks = WholeBlocks(range);
    if (levels_ == 1 || blocks.start >= blocks.end) return {range.end, range.end};
    return {blocks.start * kFanOut, blocks.end * kFanOut};
  }

  template <class Visitor>
  void ForEachSlot(Span middle, Visitor visit) const {
    ForEachPart(
        Span{middle.start >> kFanOutBits, middle.end >> kFanOutBits}, 1,
        [&](int level, int64_t node) { visit(Slot(kSuffix, level, node)); },
        [&](int level, int64_t node) { visit(Slot(kPrefix, level, node)); },
        [&](int level, int64_t node) { visit(Slot(kSingle, level, node)); });
  }

  // The nodes of the block that holds a node.
  Span BlockOf(int level, int64_t node) const {
    const int64_t start = node & -kFanOut;
    return {start, Least(start + kFanOut, nodes(level))};
  }

 private:
  int64_t entries_;
  int levels_;
  int64_t offsets_[64 / kFanOutBits + 2] = {};
};

Batching BatchingFor(const Host& host, const Sequence& sequence);

// Fold, through the tree where that is faster.
void FoldGroups(Host& host, const Sequence& sequence, const Monoids& monoids,
                const Batching& batching, const Consumer& consume);

// The transpose: combines, for each entry, the messages of all the groups that hold it.
class Transpose {
 public:
  Transpose(Host& host, const Sequence& sequence);

  // The store that Run takes has this many states. The first are the groups' messages.
  int64_t states() const { return first_total() + tree_.per_kind(); }

  // Passes on batches of entries.
  void Run(const MonoidKernels& monoid, const Store& messages, const Consumer& consume) const;

 private:
  int64_t first_total() const { return first_slot_ + tree_.slots(); }
  // The state that gathers all that reaches a node.
  int64_t Total(int level, int64_t node) const {
    return first_total() + tree_.Slot(0, level, node);
  }
  Lists ListsOfLevel(int level) const;

  Host& host_;
  Tree tree_;
  int64_t width_, first_slot_;
  Lists of_slots_, of_entries_;
  std::vector<Lists> of_levels_;  // from the top down
};

}  // namespace tps::cpu

#endif  // TPS_CPU_OVERLAP_H_
