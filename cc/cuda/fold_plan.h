// How a fold shares its work among threads.
//
// A team of up to a warp of lanes takes one pack of columns of one span. A long span is cut at
// fixed boundaries: the leaves that lie wholly in it are folded first, all over the card, and the
// levels of a tree stand on the leaves. So no team has more than two leaves' worth of rows and a
// few nodes per level, however skewed the spans, and spans that overlap share nodes.

#ifndef TPS_CUDA_FOLD_PLAN_H_
#define TPS_CUDA_FOLD_PLAN_H_

#include <cstdint>

#include "cc/core/span.h"
#include "cc/cuda/layout.h"
#include "cc/cuda/tuning.h"

namespace tps::cuda {

// A span, as the blocks of 2^bits that it holds whole and the loose items on either side.
struct Cut {
  __device__ Cut(Span span, int bits, bool takes_blocks) : start(span.start) {
    blocks = {(span.start + (int64_t{1} << bits) - 1) >> bits, span.end >> bits};
    if (!takes_blocks || blocks.size() <= 0) blocks = {0, 0};
    gap = blocks.size() << bits;
    loose = static_cast<int>(span.size() - gap);
    before_gap = gap == 0 ? loose : static_cast<int>((blocks.start << bits) - span.start);
  }

  __device__ int64_t Loose(int at) const { return start + at + (at < before_gap ? 0 : gap); }

  Span blocks;
  int64_t start, gap;
  int loose, before_gap;
};

// A level of the tree. Nodes are numbered across levels, from the first leaf up.
struct Level {
  TPS_INLINE Level Above() const { return {first + count, count >> kFanOutBits}; }

  int64_t first, count;
};

struct Tree {
  TPS_INLINE bool IsLong(int64_t rows) const { return rows > (int64_t{2} << leaf_bits); }

  __device__ Cut CutRows(Span rows) const { return Cut(rows, leaf_bits, IsLong(rows.size())); }

  // Calls visit(node) for one lane's share of the fewest nodes that make up these leaves.
  template <class Visitor>
  __device__ void ForEachNode(Span nodes, int lane, int lanes, Visitor visit) const {
    for (Level level = leaves; nodes.size() > 0; level = level.Above()) {
      const Cut cut(nodes, kFanOutBits, true);
#pragma unroll 1
      for (int at = lane; at < cut.loose; at += lanes) visit(level.first + cut.Loose(at));
      nodes = cut.blocks;
    }
  }

  // Whether some span holds this node of this level. No other node is computed, so rows in no span
  // are never read.
  __device__ bool Needs(Level level, int64_t node) const {
    for (; node < level.count && level.first < nodes; level = level.Above(), node >>= kFanOutBits) {
      if (taken[level.first + node]) return true;
    }
    return false;
  }

  int leaf_bits;
  Level leaves;
  int64_t nodes;  // on all levels; 0 if no span is long
  bool* taken;    // for each node, whether ForEachNode visits it for some span
};

// Spans to fold, each by 2^lane_bits lanes per pack of columns.
struct Tasks {
  const Span* spans;
  int64_t count;
  int lane_bits;
};

struct FoldPlan {
  Tasks groups;
  Tasks leaves;  // NoSpan() for those that are not needed
  Tree tree;
  int64_t width;
};

// Spans over `slots` slots, and what the host knows of them.
struct Spans {
  const Span* data;
  int64_t count, slots, longest;
  bool may_overlap;
};

// The order of a fold's operations depends on shapes and spans alone, and not on `longest`.
FoldPlan PlanFold(const Spans& spans, int64_t width, int64_t row_bytes, Device& device);

inline FoldPlan PlanFold(const Problem& problem, const Layout& layout, Device& device) {
  const Spans spans = {layout.spans, layout.groups, layout.slots, layout.known.longest,
                       problem.grouping() == Grouping::kRanges};
  return PlanFold(spans, problem.width, problem.row_bytes(), device);
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_FOLD_PLAN_H_
