#include "cc/cuda/backward/table.h"
#include "cc/cuda/settle.h"

namespace tps::cuda {
namespace {

template <class A, int kWidth>
struct TermSource {
  using Monoid = Total<A>;
  using Accumulator = A;
  using Place = Entry;
  static constexpr int kColumns = kWidth;
  static constexpr int kInFlight = 1;

  __device__ void Read(Place (&places)[1], int64_t column,
                       StatePack<Monoid, kColumns> (&states)[1]) const {
    const Delivery<A>& delivery = terms.delivery;
    const int64_t position = positions[places[0].position];
    places[0] = delivery.rows.sequence.At(position);
    const int64_t holders = terms.kind == Terms<A>::kOfHolders ? noted[position]
                            : terms.kind == Terms<A>::kOfPosition
                                ? position
                                : delivery.inbox.coverage.From(position).holders;
    states[0] = {};
    if (holders < 0) return;
    const Pack<A, kColumns> gradient = delivery.template Gradient<AnyRule<A>, kColumns>(
        delivery.template Collect<AnyRule<A>, kColumns>(holders, column), places[0], column,
        column / delivery.rows.head_width);
#pragma unroll
    for (int next = 0; next < kColumns; ++next) states[0].at[next] = {gradient.at[next]};
  }

  Terms<A> terms;
  const int64_t* positions;  // of each slot
  const int64_t* noted;      // the holders of each position
};

template <class A>
struct TargetSink {
  template <int kColumns>
  __device__ void operator()(int64_t at, const StatePack<Total<A>, kColumns>& totals,
                             int64_t) const {
    Pack<A, kColumns> pack;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) pack.at[column] = totals.at[column].at[0];
    target.Add(at, pack);
  }

  Target<A> target;
};

// The slots are the positions, in the order of their rows of the table.
struct ByRow {
  const int64_t* positions;
  Bounds bounds;
};

// For `count` rows of the gradient. If it is sparse, `rows_before` has the number of distinct rows
// before each use, and `rows` gets those rows.
ByRow GroupByRow(const Uses& uses, const int64_t* rows_before, int64_t count, int64_t* rows,
                 Device& device) {
  const KeyedItems sorted = uses.positions;
  const int64_t unused = uses.table_rows;
  int64_t* positions = Allocate<int64_t>(device, sorted.count);
  int64_t* splits = Allocate<int64_t>(device, count + 1);
  ForEach(device, Greatest(sorted.count, count + 1), [=] __device__(int64_t at) {
    if (at < sorted.count) positions[at] = sorted.Item(at);
    if (at == count || (at < count && !rows_before)) {
      splits[at] = sorted.FirstWith(at == count ? unused : at);
    }
    if (rows_before && at < sorted.count && rows_before[at + 1] > rows_before[at]) {
      splits[rows_before[at]] = at;
      rows[rows_before[at]] = sorted.Key(at);
    }
  });
  return {positions, Bounds::OfSplits(splits, count, sorted.count)};
}

template <class A>
void SumTerms(const Problem& problem, const Uses& uses, const ByRow& by_row,
              const std::vector<Terms<A>>& all_terms, void* gradient, Device& device) {
  const FoldPlan plan = PlanFold(by_row.bounds, {}, problem, device);
  Targets<A> targets(gradient, problem.dtype, by_row.bounds.count() * problem.width,
                     all_terms.size(), device);
  for (const Terms<A>& terms : all_terms) {
    if (terms.kind == Terms<A>::kScaled) {
      // A forward sum, with the groups for a table.
      Rows rows = terms.delivery.rows;
      rows.x = terms.delivery.inbox.seeds.upstream.data;
      rows.weighted = terms.factors;
      rows.weights = terms.factors;
      rows.skips_minus_zero = terms.factors != problem.weights;
      rows.sequence = {by_row.positions, nullptr, {uses.holders, true}, problem.all_groups()};
      return FloatFolds<A>::Pool(rows, plan, {{Reduction::kSum, gradient, 0}}, device);
    }
    const TargetSink<A> sink = {targets.Next()};
    if (terms.delivery.HasPacks() && sink.target.IsAligned()) {
      Fold(plan, TermSource<A, kPackColumns<A>>{terms, by_row.positions, uses.holders}, sink, {},
           device);
    } else {
      Fold(plan, TermSource<A, 1>{terms, by_row.positions, uses.holders}, sink, {}, device);
    }
  }
}

// The examples share the table, so a bad index in any turns all of it into NaN.
void Spoil(Faults faults, void* data, int64_t bytes, Device& device) {
  if (!faults.spoiled || !data) return;
  ForEachIf(device, faults.spoiled + faults.examples, bytes, [=] __device__(int64_t at) {
    static_cast<uint8_t*>(data)[at] = static_cast<uint8_t>(kSpoiledBits);
  });
}

}  // namespace

Uses AllocateUses(const Problem& problem, const Faults& faults, bool wants_x, Device& device) {
  if (!wants_x) return {faults};
  return {faults, problem.rows_of_x(),
          AllocateKeyedItems(device, problem.positions(), problem.rows_of_x()),
          Allocate<int64_t>(device, problem.positions())};
}

void NoteUses(const Uses& uses, const Layout& layout, const Coverage& coverage, Device& device) {
  const Sequence sequence = layout.sequence;
  ForEach(device, layout.bounds.slots(), [=] __device__(int64_t position) {
    const Stretch stretch = coverage.From(position);
    uses.Note(position, stretch, stretch.holders >= 0 ? sequence.At(position) : Entry{});
  });
}

template <class A>
void SumIntoTable(const Problem& problem, const Layout& layout, Uses uses,
                  const std::vector<Terms<A>>& terms, const Gradients& gradients, Device& device) {
  const int64_t rows = problem.rows_of_x();
  Sort(device, uses.positions);
  if (gradients.allocate_rows) {
    const int64_t* rows_before = DistinctKeysBefore(device, uses.positions, rows);
    return SettleAndRead(
        problem, layout, rows_before + uses.positions.count, device, [=, &device](int64_t count) {
          const SparseRows output = gradients.allocate_rows(count);
          SumTerms(problem, uses, GroupByRow(uses, rows_before, count, output.rows, device), terms,
                   output.values, device);
        });
  }
  if (gradients.wants_x()) {
    SumTerms(problem, uses, GroupByRow(uses, nullptr, rows, nullptr, device), terms, gradients.x,
             device);
  }
  Spoil(layout.faults, gradients.x, rows * problem.row_bytes(), device);
  Spoil(layout.faults, gradients.weights, problem.positions() * problem.heads * sizeof(A), device);
  Settle(problem, layout, "", device);
}

template void SumIntoTable(const Problem&, const Layout&, Uses, const std::vector<Terms<float>>&,
                           const Gradients&, Device&);
template void SumIntoTable(const Problem&, const Layout&, Uses, const std::vector<Terms<double>>&,
                           const Gradients&, Device&);

}  // namespace tps::cuda
