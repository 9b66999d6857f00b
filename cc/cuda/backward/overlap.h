// Gets each slot the combined messages of all the groups that hold it, with no atomics, in time
// that follows the slots plus the groups times the logarithm of the longest.
//
// Take a binary tree over the slots. A span is made of at most two nodes on each level: those that
// it holds without their parent. The spans that may have a right child as such a part all start
// within one node's length of it, so they are neighbours when sorted by start; for a left child,
// when sorted by end. So each node folds a run of one of the two orders, and then inherits from its
// parent. Written out once per level, the orders make one sequence of candidates, in which the runs
// are disjoint spans, and the usual fold does the rest.

#ifndef TPS_CUDA_BACKWARD_OVERLAP_H_
#define TPS_CUDA_BACKWARD_OVERLAP_H_

#include <cstdint>

#include "cc/cuda/fold.h"
#include "cc/cuda/primitives.h"

namespace tps::cuda {

// Level 0 is the slots. A level has only whole nodes, and at most one unused number after them.
struct BinaryTree {
  TPS_INLINE int64_t NodesOn(int level) const { return slots >> level; }
  TPS_INLINE int64_t FirstOn(int level) const { return 2 * (slots - NodesOn(level)); }
  TPS_INLINE int64_t nodes() const { return FirstOn(levels); }

  int64_t slots;
  int levels;
};

// A group, and a node that may be one of its parts.
struct Candidate {
  __device__ bool IsPart() const { return span.start <= node.start && node.end <= span.end; }

  int64_t group;
  Span span, node;  // in slots
};

struct Candidates {
  __device__ Candidate operator[](int64_t at) const {
    const int64_t order = at / by_start.count, rank = at - order * by_start.count;
    const int level = static_cast<int>(order / 2);
    const int64_t length = int64_t{1} << level;
    const int64_t group = order % 2 ? by_start.Item(rank) : by_end.Item(rank);
    const Span span = spans[group];
    const int64_t node = order % 2 ? (span.start + length - 1) >> level : (span.end >> level) - 1;
    return {group, span, {node * length, (node + 1) * length}};
  }

  const Span* spans;
  KeyedItems by_start, by_end;
};

struct OverlapPlan {
  BinaryTree tree;
  Candidates candidates;
  FoldPlan runs;           // one for each node
  const int64_t* longest;  // on the device; levels whose nodes are longer are left alone
};

// `*longest` on the device is at most `bound`, and is 0 if there is nothing to do.
OverlapPlan PlanOverlap(const Layout& layout, const int64_t* longest, int64_t bound, int64_t width,
                        Device& device);

// As a Source, message(candidate, column) for each candidate that is a part.
template <class M, class A, class Message>
struct CandidateSource {
  using Monoid = M;
  using Accumulator = A;
  using Place = Candidate;
  using Item = StatePack<M, 1>;
  static constexpr int kColumns = 1;
  static constexpr int kInFlight = 1;  // most runs have a candidate or none

  __device__ Place Locate(int64_t at) const { return candidates[at]; }
  __device__ Item Fetch(const Place& place, int64_t column) const {
    return place.IsPart() ? message(place, column) : Item::Identity();
  }
  __device__ Item Lift(const Item& item) const { return item; }

  Candidates candidates;
  Message message;
};

// Returns states whose first rows are the slots'. bequeath(state, sibling) turns a parent's state
// into what a child inherits; `sibling` indexes the other child's column.
template <class M, class A, class Message, class Bequeath>
States<A> FoldOverlap(const OverlapPlan& plan, Message message, Bequeath bequeath, Device& device) {
  const BinaryTree tree = plan.tree;
  const int64_t width = plan.runs.width;
  const States<A> nodes = AllocateStates<A>(device, M::kFields, tree.nodes(), width);
  Fold(plan.runs, CandidateSource<M, A, Message>{plan.candidates, message}, NoSink{}, nodes,
       device);
  for (int level = tree.levels - 1; level > 0; --level) {
    const Gate gate = {plan.longest, int64_t{1} << level};
    ForEachIf(device, gate, tree.NodesOn(level) * width, [=] __device__(int64_t at) {
      const auto parent = nodes.template Load<M>(tree.FirstOn(level) * width + at);
      const int64_t left = (tree.FirstOn(level - 1) + at / width) * width + at;
      auto left_state = nodes.template Load<M>(left);
      auto right_state = nodes.template Load<M>(left + width);
      left_state.Absorb(bequeath(parent, left + width));
      right_state.Absorb(bequeath(parent, left));
      nodes.Store(left, left_state);
      nodes.Store(left + width, right_state);
    });
  }
  return nodes;
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_OVERLAP_H_
