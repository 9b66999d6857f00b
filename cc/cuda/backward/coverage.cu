#include "cc/cuda/backward/coverage.h"
#include "cc/cuda/primitives.h"

namespace tps::cuda {
namespace {

// An integer sum does not depend on the order of arrival.
__device__ void Add(int64_t* cell, int64_t term) {
  atomicAdd(reinterpret_cast<unsigned long long*>(cell), static_cast<unsigned long long>(term));
}

}  // namespace

Coverage Cover(const Layout& layout, Device& device) {
  const Span* spans = layout.spans;
  int64_t* holders = AllocateZeros<int64_t>(device, layout.slots + 1);
  ForEach(device, layout.groups, [=] __device__(int64_t group) {
    const Span span = spans[group];
    if (span.size() <= 0) return;
    Add(holders + span.start, group + 1);
    Add(holders + span.end, -(group + 1));
  });
  Accumulate(device, holders, layout.slots);
  if (layout.known.overlap > 0) {
    // Of two spans that overlap, one holds the other's start.
    Survey* survey = layout.survey;
    RaiseToGreatest(device, &survey->overlap, layout.groups, [=] __device__(int64_t group) {
      const Span span = spans[group];
      return span.size() > 0 && holders[span.start] != group + 1 ? survey->longest : 0;
    });
  }
  return {holders, layout.groups};
}

Layout KeepOneRow(const Layout& layout, Reduction reduction, Device& device) {
  Layout narrowed = layout;
  narrowed.survey = AllocateZeros<Survey>(device, 1);
  narrowed.known.longest = Least<int64_t>(layout.known.longest, 1);
  narrowed.known.overlap = Least<int64_t>(layout.known.overlap, 1);
  const Span* whole = layout.spans;
  Span* spans = narrowed.spans = Allocate<Span>(device, layout.groups);
  RaiseToGreatest(device, &narrowed.survey->longest, layout.groups, [=] __device__(int64_t group) {
    const Span span = whole[group];
    const int64_t slot = Picked(reduction, span.start, span.end);
    spans[group] = span.size() > 0 ? Span{slot, slot + 1} : span;
    return span.size() > 0;
  });
  return narrowed;
}

}  // namespace tps::cuda
