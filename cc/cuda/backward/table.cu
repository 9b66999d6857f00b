#include "cc/cuda/backward/table.h"
#include "cc/cuda/row_source.h"
#include "cc/cuda/settle.h"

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

struct Uses {
  KeyedItems positions;   // sorted by their row of the table, with those that use none last
  const int64_t* groups;  // of each position, if the terms are by group
};

Uses FindUses(const Layout& layout, Coverage coverage, Terms terms, Device& device) {
  const Sequence sequence = layout.sequence;
  const Bounds bounds = layout.bounds;
  KeyedItems positions = AllocateKeyedItems(device, bounds.slots(), sequence.rows_of_x);
  int64_t* groups = terms.by_group ? Allocate<int64_t>(device, positions.count) : nullptr;
  const Faults faults = layout.faults;
  // This kernel writes what is spoiled, so it must not read it.
  coverage.faults.spoiled = nullptr;
  ForEach(device, positions.count, [=] __device__(int64_t position) {
    const int64_t holders = coverage.From(position).holders;
    const Entry entry = holders >= 0 ? sequence.At(position) : Entry{};
    if (entry.count < 0) faults.Report(position / (bounds.outer * bounds.rows));
    positions.Set(position, entry.count > 0 ? entry.row : sequence.rows_of_x);
    if (groups) groups[position] = holders;
  });
  Sort(device, positions);
  return {positions, groups};
}

// Writes `count` rows of the gradient. If it is sparse, `rows_before` has the number of distinct
// rows before each use.
void SumUses(const Problem& problem, const Uses& uses, Terms terms, const int64_t* rows_before,
             int64_t count, SparseRows output, Device& device) {
  const KeyedItems sorted = uses.positions;
  const int64_t unused = problem.rows_of_x();
  int64_t* positions = Allocate<int64_t>(device, sorted.count);
  int64_t* splits = Allocate<int64_t>(device, count + 1);
  ForEach(device, Greatest(sorted.count, count + 1), [=] __device__(int64_t at) {
    if (at < sorted.count) positions[at] = sorted.Item(at);
    if (at == count || (at < count && !rows_before)) {
      splits[at] = sorted.FirstWith(at == count ? unused : at);
    }
    if (rows_before && at < sorted.count && rows_before[at + 1] > rows_before[at]) {
      splits[rows_before[at]] = at;
      output.rows[rows_before[at]] = sorted.Key(at);
    }
  });
  const int64_t rows_of_terms = terms.by_group ? problem.all_groups() : sorted.count;
  const Rows rows = {terms.data,
                     terms.by_group ? problem.weights : nullptr,
                     {positions, nullptr, {uses.groups, true}, rows_of_terms},
                     problem.width};
  const FoldPlan plan = PlanFold(Bounds::OfSplits(splits, count, sorted.count), {}, problem.width,
                                 PacksIn(problem.width, RealOf(problem.dtype)), device);
  if (problem.dtype == DType::kFloat64) {
    Add<double>(plan, rows, {output.values, problem.dtype}, device);
  } else {
    Add<float>(plan, rows, {output.values, problem.dtype}, device);
  }
}

// The examples share the table, so a bad index in any turns all of it into NaN.
void Spoil(Faults faults, void* data, int64_t bytes, Device& device) {
  ForEachIf(device, faults.spoiled + faults.examples, bytes, [=] __device__(int64_t at) {
    static_cast<uint8_t*>(data)[at] = static_cast<uint8_t>(kSpoiledBits);
  });
}

}  // namespace

void SumIntoTable(const Problem& problem, const Layout& layout, const Coverage& coverage,
                  Terms terms, const Gradients& gradients, Device& device) {
  const Uses uses = FindUses(layout, coverage, terms, device);
  const int64_t rows = problem.rows_of_x();
  if (gradients.allocate_rows) {
    const int64_t* rows_before = DistinctKeysBefore(device, uses.positions, rows);
    return SettleAndRead(
        problem, layout, rows_before + uses.positions.count, device, [=, &device](int64_t count) {
          SumUses(problem, uses, terms, rows_before, count, gradients.allocate_rows(count), device);
        });
  }
  SumUses(problem, uses, terms, nullptr, rows, {nullptr, gradients.x}, device);
  if (layout.faults.spoiled) {
    Spoil(layout.faults, gradients.x, rows * problem.row_bytes(), device);
    const int64_t weights = problem.weighted() ? problem.positions() : 0;
    Spoil(layout.faults, gradients.weights, weights * SizeOf(RealOf(problem.dtype)), device);
  }
  Settle(problem, layout, "", device);
}

}  // namespace tps::cuda
