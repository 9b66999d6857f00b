// How a fold shares its work among threads.
//
// A team of up to a warp of lanes takes one pack of columns of one span. A long span is cut at
// fixed boundaries, and a first launch folds the leaves that lie wholly in it, all over the card.
// The last launch folds each span's leaves and loose rows. So no team has much to do, however
// skewed the spans:
// - Among groups that follow one another, a giant, with many leaves, gets a warp for each pack.
// - Ranges may overlap, so they share the branches of a tree that stands on the leaves. One more
//   launch folds them all, each straight from its leaves.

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

  // Calls visit(first, cut) on each level, or only on the leaves. The loose nodes, numbered from
  // `first`, are together the fewest that make up these leaves.
  template <class Visitor>
  __device__ void ForEachLevel(Span held, bool climbs, Visitor visit) const {
    for (Level level = leaves; held.size() > 0; level = level.Above()) {
      const Cut cut(held, kFanOutBits, climbs && level.Above().first < nodes);
      visit(level.first, cut);
      held = cut.blocks;
    }
  }

  // Whether some range may hold this node of this level. No other node is computed.
  __device__ bool Needs(Level level, int64_t node) const {
    if (!stamps) return true;
    for (; node < level.count && level.first < nodes; level = level.Above(), node >>= kFanOutBits) {
      if (stamps[level.first + node] == stamp) return true;
    }
    return false;
  }

  int leaf_bits;
  uint32_t stamp;      // of this call
  int64_t short_rows;  // a span of no more is not cut
  Level leaves;
  int64_t nodes;  // on all levels; 0 if no span can be long
  // Only ranges have more than leaves. Unless the call is small, they put its stamp on the nodes
  // that they have loose. That spares a fill: junk like the stamp costs only a node that nothing
  // reads.
  uint32_t* stamps;
};

// Whose state a team writes, and from which slots.
struct Task {
  int64_t number;  // of the group or leaf, and negative if there is nothing to do
  Span span;
};

struct Team {
  Task task;
  int64_t pack;
  int lane_bits;
};

enum class Pass { kLeaves, kBranches, kGroups };

// The teams of one level of branches, as whole warps. A lane has kFanOut leaves, or more if they
// would need more than a warp.
struct Tier {
  TPS_INLINE Tier Above() const { return {level.Above(), leaf_bits + kFanOutBits}; }
  TPS_INLINE int lane_bits() const { return Least(leaf_bits - kFanOutBits, int{kWarpBits}); }
  TPS_INLINE int64_t Threads(int64_t packs) const {
    return CeilDivide<int64_t>(level.count * packs << lane_bits(), kWarpThreads) * kWarpThreads;
  }

  Level level;
  int leaf_bits;  // a branch has 2^bits leaves
};

// Where the tasks lie among the slots.
struct Terrain {
  TPS_INLINE Tier LowestTier() const { return {tree.leaves.Above(), kFanOutBits}; }
  TPS_INLINE int64_t GiantThreads(int64_t packs) const { return marks * packs * kWarpThreads; }
  __device__ bool IsDead(int64_t slot) const { return live_slots && slot >= *live_slots; }

  // Marks lie at even steps among the slots. A giant spans a step, and is found from its first
  // mark.
  TPS_INLINE int mark_bits() const { return tree.leaf_bits + kGiantLeafBits; }

  __device__ int64_t MarkOf(Span span) const {
    const int64_t step = int64_t{1} << mark_bits();
    return marks > 0 && span.size() >= step ? (span.start + step - 1) >> mark_bits() : -1;
  }

  Bounds bounds;
  Tree tree;
  int64_t marks;              // 0 if no group needs more lanes than it has
  const int64_t* live_slots;  // if set, the spans from this slot on are left out
};

struct FoldPlan : Terrain {
  int64_t Threads(Pass pass, int64_t packs) const;

  Faults faults;
  int64_t width;
  int lane_bits, leaf_lane_bits;  // a team has 2^bits lanes
};

__device__ inline Task NoTask() { return {-1, NoSpan()}; }

// The task of a leaf, a branch or a mark, or if `own` is a group, of that giant's own team. These
// teams have much else to do, so it is compiled once and not into each kernel. With any more
// arguments, nvcc would pass them on the stack.
//
// Among bad bounds the search may miss. Then a giant is left to its own team, and a leaf to no one,
// so that any group that holds it counts as bad.
__device__ __noinline__ inline Task SearchTask(Terrain terrain, Pass pass, int tier_bits,
                                               int64_t at, int64_t own) {
  const Tree& tree = terrain.tree;
  Tier tier = {tree.leaves, 0};
  while (tier.leaf_bits < tier_bits) tier = tier.Above();
  const bool is_node = pass != Pass::kGroups;
  const int bits = is_node ? tree.leaf_bits + tier_bits : terrain.mark_bits();
  const Task node = {tier.level.first + at, {at << bits, (at + 1) << bits}};
  if ((is_node && at >= tier.level.count) || terrain.IsDead(node.span.start)) return NoTask();
  if (terrain.bounds.are_ranges) return tree.Needs(tier.level, at) ? node : NoTask();
  const GroupSpan near = terrain.bounds.Near(node.span.start);
  if (is_node) {
    const Span held = tree.CutRows(near.span).blocks;
    return held.start <= at && at < held.end ? node : Task{at, NoSpan()};
  }
  if (own >= 0) return near.group == own ? NoTask() : Task{own};
  return terrain.MarkOf(near.span) == at ? Task{near.group, near.span} : NoTask();
}

// Giants come before the other groups, as they take longest.
__device__ inline Team TeamOf(const FoldPlan& plan, Pass pass, int64_t packs) {
  int64_t thread = ThreadIndex();
  const bool is_group = pass == Pass::kGroups && thread >= plan.GiantThreads(packs);
  int lane_bits = kWarpBits, tier_bits = 0;
  if (is_group) {
    thread -= plan.GiantThreads(packs);
    lane_bits = plan.lane_bits;
  } else if (pass == Pass::kLeaves) {
    lane_bits = plan.leaf_lane_bits;
    // Every example has two leaves or more, so there are threads enough.
    if (plan.faults.spoiled && thread <= plan.faults.examples) plan.faults.spoiled[thread] = false;
  } else if (pass == Pass::kBranches) {
    Tier tier = plan.LowestTier();
#pragma unroll 1
    for (; thread >= tier.Threads(packs) && tier.Above().level.first < plan.tree.nodes;
         tier = tier.Above()) {
      thread -= tier.Threads(packs);
    }
    lane_bits = tier.lane_bits();
    tier_bits = tier.leaf_bits;
  }
  const int64_t number = thread >> lane_bits;
  int64_t at = number / packs;
  Team team = {NoTask(), number - at * packs, lane_bits};
  if (is_group) {
    if (at >= plan.bounds.count()) return team;
    const Span span = plan.bounds[at];
    if (plan.IsDead(span.start)) return team;
    team.task = {at, span};
    if ((at = plan.MarkOf(span)) < 0) return team;
  }
  const Task found = SearchTask(plan, pass, tier_bits, at, team.task.number);
  if (!is_group || found.number < 0) team.task = found;
  return team;
}

// The order of a fold's operations depends on the shapes and the spans alone. A row is `packs`
// loads. No span has more slots than `longest`.
FoldPlan PlanFold(const Bounds& bounds, const Faults& faults, int64_t width, int64_t packs,
                  Device& device, int64_t longest = INT64_MAX);

// The same for rows of data.
FoldPlan PlanFold(const Bounds& bounds, const Faults& faults, const Problem& problem,
                  Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_FOLD_PLAN_H_
