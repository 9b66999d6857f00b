#include "cc/cuda/backward/table.h"
#include "cc/cuda/row_source.h"

namespace tps::cuda {
namespace {

template <class A>
struct TotalSink {
  bool IsAligned() const { return DividesIntoPacks(1, 1, gradient.data); }

  template <class M, int kColumns>
  __device__ void operator()(int64_t at, const StatePack<M, kColumns>& totals, int64_t) const {
    Pack<A, kColumns> pack;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) pack.at[column] = totals.at[column].at[0];
    gradient.Store(at, pack);
  }

  Floats<A> gradient;
};

template <class A>
void Add(const FoldPlan& plan, const Rows& rows, Floats<A> gradient, Device& device) {
  const TotalSink<A> sink = {gradient};
  if (rows.weights) {
    FoldRows<WeightedTotal<A, false>, A, A>(plan, rows, sink, {}, device);
  } else {
    FoldRows<Total<A>, A, A>(plan, rows, sink, {}, device);
  }
}

// The terms, in the order of the uses.
Rows OrderTerms(const Problem& problem, const Layout& layout, Coverage coverage, KeyedItems uses,
                SlotGradients terms, Device& device) {
  const Lookup position_of = layout.positions;
  const bool weighs = terms.by_group && problem.weighted();
  int64_t* sources = Allocate<int64_t>(device, uses.count);
  int64_t* positions = weighs ? Allocate<int64_t>(device, uses.count) : nullptr;
  ForEach(device, uses.count, [=] __device__(int64_t rank) {
    const int64_t slot = uses.Item(rank);
    sources[rank] = terms.by_group ? coverage.Owner(slot) : position_of[slot];
    if (weighs) positions[rank] = position_of[slot];
  });
  return {terms.data, weighs ? problem.weights : nullptr, {sources}, {positions}, problem.width};
}

}  // namespace

TableUses FindTableUses(const Problem& problem, const Layout& layout, Coverage coverage,
                        bool sparse, Device& device) {
  const int64_t unused = problem.rows_of_x();
  const Lookup sources = layout.sources;
  KeyedItems slots = AllocateKeyedItems(device, layout.slots, unused);
  ForEach(device, layout.slots, [=] __device__(int64_t slot) {
    slots.Set(slot, coverage.Holds(slot) ? sources[slot] : unused);
  });
  Sort(device, slots);
  if (!sparse) return {slots, nullptr};
  const int64_t* rows_before = TotalsBefore(device, slots.count, [=] __device__(int64_t rank) {
    const int64_t row = slots.Key(rank);
    return int64_t{row != unused && (rank == 0 || slots.Key(rank - 1) != row)};
  });
  Check(cudaMemcpyAsync(&layout.survey->table_rows, rows_before + slots.count, sizeof(int64_t),
                        cudaMemcpyDeviceToDevice, StreamOf(device)));
  return {slots, rows_before};
}

void SumIntoTable(const Problem& problem, const Layout& layout, Coverage coverage,
                  const TableUses& uses, SlotGradients terms, const Gradients& gradients,
                  Device& device) {
  const KeyedItems slots = uses.slots;
  int64_t count = problem.rows_of_x();
  SparseRows output = {nullptr, gradients.x};
  if (const int64_t* rows_before = uses.rows_before) {
    count = layout.known.table_rows;
    output = gradients.allocate_rows(count);
    ForEach(device, slots.count, [=] __device__(int64_t rank) {
      const int64_t before = rows_before[rank];
      if (rows_before[rank + 1] > before) output.rows[before] = slots.Key(rank);
    });
  }
  const Lookup table_rows = {output.rows};
  Span* spans = Allocate<Span>(device, count);
  ForEach(device, count, [=] __device__(int64_t at) {
    spans[at] = slots.RanksOf({table_rows[at], table_rows[at] + 1});
  });
  const int64_t row_bytes = problem.width * SizeOf(RealOf(problem.dtype));
  const FoldPlan plan =
      PlanFold({spans, count, slots.count, slots.count, false}, problem.width, row_bytes, device);
  const Rows rows = OrderTerms(problem, layout, coverage, slots, terms, device);
  if (problem.dtype == DType::kFloat64) {
    Add<double>(plan, rows, {output.values, problem.dtype}, device);
  } else {
    Add<float>(plan, rows, {output.values, problem.dtype}, device);
  }
}

}  // namespace tps::cuda
