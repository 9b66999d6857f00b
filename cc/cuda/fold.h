// The kernel behind every reduction: it combines each span's slots in a monoid, as a FoldPlan says.
//
// A Source has a Monoid over Accumulator, and reads kColumns of kInFlight slots at a time, so that
// all their loads are under way before any is used. It gets Places whose `position` holds their
// slot, and gives each its states and a `count`, as in an Entry. A Sink gets each span's states and
// count. There are no atomics and no shared memory, and the order of the operations is fixed: the
// same input gives the same bits.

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

  __device__ void Read(Place (&places)[kInFlight], int64_t column,
                       StatePack<M, kColumns> (&states)[kInFlight]) const {
#pragma unroll
    for (int row = 0; row < kInFlight; ++row) {
      const int64_t node = first + places[row].position;
      places[row].count = nodes.counts[node];
      states[row] = nodes.states.template Load<M, kColumns>(node * width + column);
    }
  }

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
    Total states[Source::kInFlight];
    // Past the end it loads the first slot again, and drops it. Given a branch instead, the
    // compiler moves each load behind it, where it waits for the one before.
#pragma unroll
    for (int row = 0; row < Source::kInFlight; ++row) {
      const int at = first + row * lanes;
      places[row].position = cut.Loose(at < cut.loose ? at : first);
    }
    source.Read(places, column, states);
    Total round = states[0].OnlyIf(places[0].count > 0);
    auto sum = places[0].count, signs = sum;
#pragma unroll
    for (int row = 1; row < Source::kInFlight; ++row) {
      if (first + row * lanes >= cut.loose) places[row].count = 0;
      round.Absorb(states[row].OnlyIf(places[row].count > 0));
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
    StatePack<M, kColumns> other = {};
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
#pragma unroll
      for (int field = 0; field < M::kFields; ++field) {
        if (other.Repeats(column, field)) continue;
        other.at[column].at[field] = __shfl_down_sync(kWholeWarp, total.at[column].at[field], step);
      }
    }
    total.Absorb(other);
    count = JoinCounts(count, __shfl_down_sync(kWholeWarp, count, step));
  }
}

// If `into` is set it stands in for the sink, so that one kernel serves every pass.
template <class Source, class Sink, class A = typename Source::Accumulator>
__global__ void __launch_bounds__(kBlockThreads, kFoldBlocksPerCore)
    FoldKernel(FoldPlan plan, Pass pass, Totals<A> nodes, Source source, Totals<A> into,
               Sink sink) {
  using M = typename Source::Monoid;
  constexpr int kColumns = Source::kColumns;
  const Team team = TeamOf(plan, pass, plan.width / kColumns);
  const Task& task = team.task;
  const int lanes = 1 << team.lane_bits, lane = threadIdx.x & (lanes - 1);
  const int64_t width = plan.width, column = team.pack * kColumns;

  auto total = StatePack<M, kColumns>::Identity();
  int64_t count = task.span.size() < 0 ? kBadCount : 0;
  const Cut cut = plan.tree.CutRows(task.span);
  FoldLoose(source, cut, column, lane, lanes, total, count);
  plan.tree.ForEachLevel(cut.blocks, pass == Pass::kGroups, [&](int64_t first, const Cut& level) {
    const NodeSource<M, A, kColumns> of_level = {nodes, first, width};
    FoldLoose(of_level, level, column, lane, lanes, total, count);
  });
  JoinLanes(total, count, lanes);

  if (lane != 0 || task.number < 0) return;
  if (count < 0 && pass == Pass::kGroups) plan.faults.Report(plan.bounds.ExampleOf(task.number));
  if (!into.counts) return sink(task.number * width + column, total, count);
  if (column == 0) into.counts[task.number] = count;
  if (count >= 0) into.states.Store(task.number * width + column, total);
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
  const int64_t packs = plan.width / Source::kColumns;
  Totals<A> nodes;
  const auto launch = [&](Pass pass, const Totals<A>& into) {
    Launch(device, plan.Threads(pass, packs), FoldKernel<Source, Sink>, plan, pass, nodes, source,
           into, sink);
  };
  if (plan.tree.nodes > 0) {
    nodes = AllocateTotals<A>(device, M::kFields, plan.tree.nodes, plan.width);
    launch(Pass::kLeaves, nodes);
    launch(Pass::kBranches, nodes);
  } else if (packs > 0) {
    ClearSpoiled(plan.faults, device);
  }
  launch(Pass::kGroups, totals);
}

// For folds that only ever write totals.
struct NoSink {
  bool IsAligned() const { return true; }

  template <class Total>
  __device__ void operator()(int64_t, const Total&, int64_t) const {}
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_FOLD_H_
