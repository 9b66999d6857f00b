// The kernel behind every reduction: it combines each span's slots in a monoid, as a FoldPlan says.
//
// A Source has a Monoid over Accumulator, takes kColumns at a time, and yields a slot in three
// steps, Locate, Fetch and Lift, so that kInFlight slots' loads are under way before any is used.
// Locate fills in Places whose `position` holds their slot, and gives each a `count`, as in an
// Entry. A Sink gets each span's states and count. There are no atomics and no shared memory, and
// the order of the operations is fixed: the same input gives the same bits.

#ifndef TPS_CUDA_FOLD_H_
#define TPS_CUDA_FOLD_H_

#include <cstdint>

#include "cc/cuda/elements.h"
#include "cc/cuda/fold_plan.h"

namespace tps::cuda {

// For each group or node, a row of states and the number of rows behind it.
template <class A>
struct Totals {
  States<A> states;
  int64_t* counts = nullptr;
};

template <class A>
Totals<A> AllocateTotals(Device& device, int fields, int64_t rows, int64_t width) {
  return {AllocateStates<A>(device, fields, rows, width), Allocate<int64_t>(device, rows)};
}

// The nodes of one level as a Source.
template <class M, class A, int kColumns>
struct NodeSource {
  static constexpr int kInFlight = M::kFields == 1 ? kRowsInFlight : 1;

  struct Place {
    int64_t position, count;
  };
  using Item = StatePack<M, kColumns>;

  __device__ void Locate(Place (&places)[kInFlight]) const {
#pragma unroll
    for (Place& place : places) place.count = nodes.counts[first + place.position];
  }
  __device__ Item Fetch(Place place, int64_t column) const {
    return nodes.states.template Load<M, kColumns>((first + place.position) * width + column);
  }
  __device__ Item Lift(const Item& item) const { return item; }

  Totals<A> nodes;
  int64_t first, width;
};

// Adds one lane's share of the loose items to `total` and `count`.
template <class Source, class Total>
__device__ void FoldLoose(const Source& source, const Cut& cut, int64_t column, int lane, int lanes,
                          Total& total, int64_t& count) {
  Total part = Total::Identity();
  int rounds = 0;
#pragma unroll 1
  for (int first = lane; first < cut.loose; first += Source::kInFlight * lanes) {
    typename Source::Place places[Source::kInFlight];
    typename Source::Item items[Source::kInFlight];
    // Past the end it loads the first slot again, and drops it. Given a branch instead, the
    // compiler moves each load behind it, where it waits for the one before.
#pragma unroll
    for (int row = 0; row < Source::kInFlight; ++row) {
      const int at = first + row * lanes;
      places[row].position = cut.Loose(at < cut.loose ? at : first);
    }
    source.Locate(places);
#pragma unroll
    for (int row = 0; row < Source::kInFlight; ++row) {
      items[row] = source.Fetch(places[row], column);
      if (first + row * lanes >= cut.loose) places[row].count = 0;
    }
    auto round = source.Lift(items[0]).OnlyIf(places[0].count > 0);
    auto sum = places[0].count, signs = sum;
#pragma unroll
    for (int row = 1; row < Source::kInFlight; ++row) {
      round.Absorb(source.Lift(items[row]).OnlyIf(places[row].count > 0));
      sum += places[row].count;
      signs |= places[row].count;
    }
    part.Absorb(round);
    count = JoinCounts(count, signs < 0 ? kBadCount : sum);
    if (++rounds % kRoundsPerPart == 0 || first + Source::kInFlight * lanes >= cut.loose) {
      total.Absorb(part);
      part = Total::Identity();
    }
  }
}

// Leaves the team's total and count in its first lane. The whole warp must call it.
template <class M, int kColumns>
__device__ void JoinLanes(StatePack<M, kColumns>& total, int64_t& count, int lanes) {
#pragma unroll 1
  for (int step = lanes / 2; step > 0; step /= 2) {
    StatePack<M, kColumns> other;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
#pragma unroll
      for (int field = 0; field < M::kFields; ++field) {
        other.at[column].at[field] = __shfl_down_sync(kWholeWarp, total.at[column].at[field], step);
      }
    }
    total.Absorb(other);
    count = JoinCounts(count, __shfl_down_sync(kWholeWarp, count, step));
  }
}

// If `into` is set it stands in for the sink, so that one kernel serves leaves and groups. Giants
// come before the other groups, as they take longest.
template <class Source, class Sink, class A = typename Source::Accumulator>
__global__ void __launch_bounds__(kBlockThreads, kFoldBlocksPerCore)
    FoldKernel(FoldPlan plan, bool of_leaves, Totals<A> nodes, Source source, Totals<A> into,
               Sink sink) {
  using M = typename Source::Monoid;
  constexpr int kColumns = Source::kColumns;
  const int64_t width = plan.width, packs = width / kColumns;
  const int64_t giant_threads = plan.marks * packs * kWarpThreads;
  int64_t thread = ThreadIndex();
  FoldPlan::Role role = FoldPlan::kGiant;
  int lane_bits = kWarpBits;
  if (of_leaves) {
    role = FoldPlan::kLeaf;
    lane_bits = plan.leaf_lane_bits;
    // Every example has two leaves or more, so there are threads enough.
    if (plan.faults.spoiled && thread <= plan.faults.examples) plan.faults.spoiled[thread] = false;
  } else if (thread >= giant_threads) {
    role = FoldPlan::kGroup;
    lane_bits = plan.lane_bits;
    thread -= giant_threads;
  }
  const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
  const int64_t team = thread >> lane_bits, at = team / packs;
  const int64_t column = (team - at * packs) * kColumns;
  const Task task = TaskOf(plan, role, at);

  auto total = StatePack<M, kColumns>::Identity();
  int64_t count = task.span.size() < 0 ? kBadCount : 0;
  const Cut cut = plan.tree.CutRows(task.span);
  FoldLoose(source, cut, column, lane, lanes, total, count);
  plan.tree.ForEachLevel(cut.blocks, [&](int64_t first, const Cut& level) {
    const NodeSource<M, A, kColumns> of_level = {nodes, first, width};
    FoldLoose(of_level, level, column, lane, lanes, total, count);
  });
  JoinLanes(total, count, lanes);

  if (lane != 0 || task.number < 0) return;
  if (count < 0 && !of_leaves) plan.faults.Report(plan.bounds.ExampleOf(task.number));
  if (!into.counts) return sink(task.number * width + column, total, count);
  if (column == 0) into.counts[task.number] = count;
  if (count >= 0) into.states.Store(task.number * width + column, total);
}

// Computes the level above `below`.
template <class M, class A>
__global__ void __launch_bounds__(kBlockThreads)
    MergeKernel(Tree tree, Level below, int64_t width, Totals<A> nodes) {
  const Level level = below.Above();
  const int64_t node = ThreadIndex() / width, column = ThreadIndex() - node * width;
  if (!tree.Needs(level, node)) return;
  const int64_t first = below.first + node * kFanOut;
  auto total = nodes.states.template Load<M>(first * width + column);
  int64_t count = nodes.counts[first];
  for (int64_t child = first + 1; child < first + kFanOut; ++child) {
    total.Absorb(nodes.states.template Load<M>(child * width + column));
    count = JoinCounts(count, nodes.counts[child]);
  }
  nodes.states.Store((level.first + node) * width + column, total);
  if (column == 0) nodes.counts[level.first + node] = count;
}

inline void ClearSpoiled(const Faults& faults, Device& device) {
  if (faults.spoiled) Zero(device, faults.spoiled, faults.examples + 1);
}

// Folds each span into the sink, or into `totals` if that is set, and reports the bad ones. Their
// states are left unwritten. Without columns it does nothing.
template <class Source, class Sink, class A = typename Source::Accumulator>
void Fold(const FoldPlan& plan, const Source& source, const Sink& sink, Totals<A> totals,
          Device& device) {
  using M = typename Source::Monoid;
  const Tree& tree = plan.tree;
  const int64_t packs = plan.width / Source::kColumns;
  Totals<A> nodes;
  if (tree.nodes > 0) {
    nodes = AllocateTotals<A>(device, M::kFields, tree.nodes, plan.width);
    Launch(device, tree.leaves.count * packs << plan.leaf_lane_bits, FoldKernel<Source, Sink>, plan,
           true, nodes, source, nodes, sink);
    for (Level below = tree.leaves; below.Above().first < tree.nodes; below = below.Above()) {
      Launch(device, below.Above().count * plan.width, MergeKernel<M, A>, tree, below, plan.width,
             nodes);
    }
  } else if (packs > 0) {
    ClearSpoiled(plan.faults, device);
  }
  Launch(device, (plan.marks * kWarpThreads + (plan.bounds.count() << plan.lane_bits)) * packs,
         FoldKernel<Source, Sink>, plan, false, nodes, source, totals, sink);
}

// For folds that only ever write totals.
struct NoSink {
  bool IsAligned() const { return true; }

  template <class Total>
  __device__ void operator()(int64_t, const Total&, int64_t) const {}
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_FOLD_H_
