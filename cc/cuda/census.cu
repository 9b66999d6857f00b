#include "cc/cuda/census.h"
#include "cc/cuda/fold.h"

namespace tps::cuda {
namespace {

// Folds the least and the greatest position.
struct PositionSource {
  using Monoid = Both<int64_t, Extreme<int64_t, false>, Extreme<int64_t, true>>;
  using Accumulator = int64_t;
  using Place = Entry;
  static constexpr int kColumns = 1;
  static constexpr int kInFlight = kRowsInFlight;

  __device__ void Read(Place (&places)[kInFlight], int64_t,
                       StatePack<Monoid, 1> (&states)[kInFlight]) const {
    sequence.Locate(places);
#pragma unroll
    for (int row = 0; row < kInFlight; ++row) {
      states[row] = {{{places[row].position, places[row].position}}};
    }
  }

  Sequence sequence;
};

void ReadOffBounds(Layout layout, Totals<int64_t> totals, Device& device) {
  ClearSpoiled(layout.faults, device);
  ForEach(device, layout.bounds.count(), [=] __device__(int64_t group) {
    const Span span = layout.bounds[group];
    if (span.size() < 0) layout.faults.Report(layout.bounds.ExampleOf(group));
    totals.counts[group] = span.size();
    if (span.size() <= 0) return;
    totals.states.data[group] = layout.sequence.AtSlot(span.start).position;
    totals.states.data[totals.states.plane + group] = layout.sequence.AtSlot(span.end - 1).position;
  });
}

}  // namespace

Census TakeCensus(const Layout& layout, Device& device) {
  const Sequence& sequence = layout.sequence;
  const Totals<int64_t> totals = AllocateTotals<int64_t>(device, 2, layout.bounds.count(), 1);
  if (sequence.mask || sequence.gather) {
    const FoldPlan plan = PlanFold(layout.bounds, layout.faults, 1, 1, device);
    Fold(plan, PositionSource{sequence}, NoSink{}, totals, device);
  } else {
    ReadOffBounds(layout, totals, device);
  }
  return {totals.counts, totals.states.data, totals.states.data + totals.states.plane};
}

}  // namespace tps::cuda
