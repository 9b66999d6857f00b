// The kernel behind every reduction: it combines each span's slots in a monoid, as a FoldPlan says.
//
// A Source has a Monoid over Accumulator, takes kColumns at a time, and yields a slot in three
// steps, Locate, Fetch and Lift, so that kInFlight slots' loads are under way before any is used. A
// Sink gets each span's states. There are no atomics and no shared memory, and the order of the
// operations is fixed: the same input gives the same bits.

#ifndef TPS_CUDA_FOLD_H_
#define TPS_CUDA_FOLD_H_

#include <cstdint>

#include "cc/cuda/elements.h"
#include "cc/cuda/fold_plan.h"

namespace tps::cuda {

template <class Source>
using StatesOf = StatePack<typename Source::Monoid, Source::kColumns>;

// One lane's share of the loose slots.
template <class Source>
__device__ StatesOf<Source> FoldLoose(const Source& source, const Cut& cut, int64_t column,
                                      int lane, int lanes) {
  auto total = StatesOf<Source>::Identity();
#pragma unroll 1
  for (int first = lane; first < cut.loose; first += Source::kInFlight * lanes) {
    typename Source::Place places[Source::kInFlight];
    typename Source::Item items[Source::kInFlight];
    // Past the end it loads the first slot again, and drops it. Given a branch instead, the
    // compiler moves each load behind it, where it waits for the one before.
#pragma unroll
    for (int row = 0; row < Source::kInFlight; ++row) {
      const int at = first + row * lanes;
      places[row] = source.Locate(cut.Loose(at < cut.loose ? at : first));
    }
#pragma unroll
    for (int row = 0; row < Source::kInFlight; ++row)
      items[row] = source.Fetch(places[row], column);
    auto round = source.Lift(items[0]);
#pragma unroll
    for (int row = 1; row < Source::kInFlight; ++row) {
      round.Absorb(source.Lift(items[row]).OnlyIf(first + row * lanes < cut.loose));
    }
    total.Absorb(round);
  }
  return total;
}

// Leaves the team's total in its first lane. The whole warp must call it.
template <class M, int kColumns>
__device__ void JoinLanes(StatePack<M, kColumns>& total, int lanes) {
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
  }
}

// If `states` is set it stands in for the sink, so that one kernel serves leaves and groups.
template <class Source, class Sink, class A = typename Source::Accumulator>
__global__ void __launch_bounds__(kBlockThreads, kFoldBlocksPerCore)
    FoldKernel(Tasks tasks, int64_t width, Tree tree, States<A> nodes, Source source,
               States<A> states, Sink sink) {
  using M = typename Source::Monoid;
  constexpr int kColumns = Source::kColumns;
  const int lanes = 1 << tasks.lane_bits, lane = threadIdx.x & (lanes - 1);
  const int64_t team = ThreadIndex() >> tasks.lane_bits, packs = width / kColumns;
  const int64_t task = team / packs, column = (team - task * packs) * kColumns;
  const Span span = task < tasks.count ? tasks.spans[task] : NoSpan();

  const Cut cut = tree.CutRows(span);
  auto total = FoldLoose(source, cut, column, lane, lanes);
  tree.ForEachNode(cut.blocks, lane, lanes, [&](int64_t node) {
    total.Absorb(nodes.template Load<M, kColumns>(node * width + column));
  });
  JoinLanes(total, lanes);

  if (lane != 0 || task >= tasks.count) return;
  if (!states.data) {
    sink(task * width + column, total, span.size());
  } else if (span.size() >= 0) {
    states.Store(task * width + column, total);
  }
}

// Computes the level above `below`.
template <class M, class A>
__global__ void __launch_bounds__(kBlockThreads)
    MergeKernel(Tree tree, Level below, int64_t width, States<A> nodes) {
  const Level level = below.Above();
  const int64_t node = ThreadIndex() / width, column = ThreadIndex() - node * width;
  if (!tree.Needs(level, node)) return;
  const int64_t first = (below.first + node * kFanOut) * width + column;
  auto total = nodes.template Load<M>(first);
  for (int child = 1; child < kFanOut; ++child) {
    total.Absorb(nodes.template Load<M>(first + child * width));
  }
  nodes.Store((level.first + node) * width + column, total);
}

// Folds each span into the sink, or into `states` if that is set. A NoSpan() leaves its state
// unwritten.
template <class Source, class Sink, class A = typename Source::Accumulator>
void Fold(const FoldPlan& plan, const Source& source, const Sink& sink, States<A> states,
          Device& device) {
  using M = typename Source::Monoid;
  const Tree& tree = plan.tree;
  States<A> nodes;
  const auto launch = [&](const Tasks& tasks, States<A> into) {
    const int64_t teams = tasks.count * (plan.width / Source::kColumns);
    Launch(device, teams << tasks.lane_bits, FoldKernel<Source, Sink>, tasks, plan.width, tree,
           nodes, source, into, sink);
  };
  if (tree.nodes > 0) {
    nodes = AllocateStates<A>(device, M::kFields, tree.nodes, plan.width);
    launch(plan.leaves, nodes);
    for (Level below = tree.leaves; below.Above().first < tree.nodes; below = below.Above()) {
      Launch(device, below.Above().count * plan.width, MergeKernel<M, A>, tree, below, plan.width,
             nodes);
    }
  }
  launch(plan.groups, states);
}

// For folds that only ever write states.
struct NoSink {
  bool IsAligned() const { return true; }

  template <class Totals>
  __device__ void operator()(int64_t, const Totals&, int64_t) const {}
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_FOLD_H_
