// How a fold shares its work among threads.
//
// A team of up to a warp of lanes takes one pack of columns of one span. A long span is cut at
// fixed boundaries, and a first launch folds the leaves that lie wholly in it, all over the card.
// The second launch folds each span's leaves and loose rows. So no team has much to do, however
// skewed the spans:
// - Among groups that follow one another, a giant, with many leaves, gets a warp for each pack.
// - Ranges may overlap, so they share the nodes of a tree that stands on the leaves.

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
  __device__ Cut CutRows(Span rows) const { return Cut(rows, leaf_bits, rows.size() > short_rows); }

  // Calls visit(first, cut) on each level. The loose nodes, numbered from `first`, are together the
  // fewest that make up these leaves.
  template <class Visitor>
  __device__ void ForEachLevel(Span held, Visitor visit) const {
    for (Level level = leaves; held.size() > 0; level = level.Above()) {
      const Cut cut(held, kFanOutBits, level.Above().first < nodes);
      visit(level.first, cut);
      held = cut.blocks;
    }
  }

  // Whether some range holds this node of this level. No other node is computed.
  __device__ bool Needs(Level level, int64_t node) const {
    for (; node < level.count && level.first < nodes; level = level.Above(), node >>= kFanOutBits) {
      if (taken[level.first + node]) return true;
    }
    return false;
  }

  int leaf_bits;
  int64_t short_rows;  // a span of no more is not cut
  Level leaves;
  int64_t nodes;  // on all levels; 0 if no span can be long
  bool* taken;    // for each node, whether a range has it loose. Only ranges have more than leaves
};

// Whose state a team writes, and from which slots.
struct Task {
  int64_t number;  // of the group or leaf, and negative if there is nothing to do
  Span span;
};

struct FoldPlan {
  enum Role { kLeaf, kGiant, kGroup };

  // Marks lie at even steps among the slots. A giant spans a step, and is found from its first
  // mark.
  TPS_INLINE int mark_bits() const { return tree.leaf_bits + kGiantLeafBits; }

  __device__ int64_t MarkOf(Span span) const {
    const int64_t step = int64_t{1} << mark_bits();
    return marks > 0 && span.size() >= step ? (span.start + step - 1) >> mark_bits() : -1;
  }

  Bounds bounds;
  Faults faults;
  Tree tree;
  int64_t marks;  // 0 if no group needs more lanes than it has
  int64_t width;
  int lane_bits, leaf_lane_bits;  // a team has 2^bits lanes
};

// The task of a leaf or a mark, or of a giant's own team. These teams have much else to do, so it
// is compiled once and not into each kernel.
__device__ __noinline__ inline Task SearchTask(FoldPlan plan, FoldPlan::Role role, int64_t at) {
  const Tree& tree = plan.tree;
  const Task idle = {-1, NoSpan()};
  if (role == FoldPlan::kGiant) {
    const GroupSpan near = plan.bounds.Near(at << plan.mark_bits());
    return plan.MarkOf(near.span) == at ? Task{near.group, near.span} : idle;
  }
  // Among bad bounds the search may miss. Then a giant is left to its own team, and a leaf to no
  // one, so that any group that holds it counts as bad.
  if (role == FoldPlan::kGroup) {
    const Span span = plan.bounds[at];
    return plan.bounds.Near(plan.MarkOf(span) << plan.mark_bits()).group == at ? idle
                                                                               : Task{at, span};
  }
  if (at >= tree.leaves.count) return idle;
  const Task leaf = {at, {at << tree.leaf_bits, (at + 1) << tree.leaf_bits}};
  if (tree.taken) return tree.Needs(tree.leaves, at) ? leaf : idle;
  const Span held = tree.CutRows(plan.bounds.Near(leaf.span.start).span).blocks;
  return held.start <= at && at < held.end ? leaf : Task{at, NoSpan()};
}

__device__ inline Task TaskOf(const FoldPlan& plan, FoldPlan::Role role, int64_t at) {
  if (role == FoldPlan::kGroup) {
    if (at >= plan.bounds.count()) return {-1, NoSpan()};
    const Span span = plan.bounds[at];
    if (plan.MarkOf(span) < 0) return {at, span};
  }
  return SearchTask(plan, role, at);
}

// The order of a fold's operations depends on the shapes and the spans alone. A row is `packs`
// loads.
FoldPlan PlanFold(const Bounds& bounds, const Faults& faults, int64_t width, int64_t packs,
                  Device& device);

inline int64_t PacksIn(int64_t width, DType dtype) {
  // No kernel takes more than 8 columns at a time, nor more than one of 64 bits.
  const int64_t size = SizeOf(dtype);
  return CeilDivide<int64_t>(width, size == 8 ? 1 : kLoadBytes / Greatest<int64_t>(size, 2));
}

inline FoldPlan PlanFold(const Problem& problem, const Layout& layout, Device& device) {
  return PlanFold(layout.bounds, layout.faults, problem.width,
                  PacksIn(problem.width, problem.dtype), device);
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_FOLD_PLAN_H_
