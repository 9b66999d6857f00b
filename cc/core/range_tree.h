// How overlapping ranges share work.
//
// Level 0 is the rows. Each node of the next level stands for a block of kFanOut nodes. A range of
// nodes is the end of one block, some whole blocks and the start of another, and the whole blocks
// are a range on the next level. So a range has two parts on each level that it reaches, whatever
// it overlaps, and every part lies within the range.

#ifndef TPS_CORE_RANGE_TREE_H_
#define TPS_CORE_RANGE_TREE_H_

#include <cstdint>

#include "cc/core/inline.h"

namespace tps {

// A range's loose rows average kFanOut - 1, and the levels above the rows hold 1 / (kFanOut - 1)
// nodes per row. Eight keeps both small.
inline constexpr int kFanOutBits = 3;
inline constexpr int64_t kFanOut = int64_t{1} << kFanOutBits;

struct Span {
  int64_t start, end;
  TPS_INLINE int64_t size() const { return end - start; }
};

// The blocks that lie wholly in `nodes`. If the range is strictly inside one block, start > end.
TPS_INLINE Span WholeBlocks(Span nodes) {
  return {(nodes.start + kFanOut - 1) >> kFanOutBits, nodes.end >> kFanOutBits};
}

// The number of levels, the rows included, that ranges of up to `longest` rows reach.
TPS_INLINE int LevelsFor(int64_t longest) {
  int levels = 1;
  while (longest >>= kFanOutBits) ++levels;
  return levels;
}

// Calls, for the parts of a range of nodes on `level`: suffix(level, node) from a node to the end
// of its block, prefix(level, node) from the start of a block through a node, and single(level,
// node) for each node of a part that touches neither end of its block.
template <class Suffix, class Prefix, class Single>
TPS_INLINE void ForEachPart(Span nodes, int level, Suffix suffix, Prefix prefix, Single single) {
  for (; nodes.start < nodes.end; ++level) {
    const Span blocks = WholeBlocks(nodes);
    if (blocks.start > blocks.end) {
      for (int64_t node = nodes.start; node < nodes.end; ++node) single(level, node);
      return;
    }
    if (nodes.start & (kFanOut - 1)) suffix(level, nodes.start);
    if (nodes.end & (kFanOut - 1)) prefix(level, nodes.end - 1);
    nodes = blocks;
  }
}

}  // namespace tps

#endif  // TPS_CORE_RANGE_TREE_H_
