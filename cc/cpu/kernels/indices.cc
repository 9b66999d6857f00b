// The passes over arrays of indices, for the target TPS_TARGET.

#include "cc/core/lanes.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/shuffles.h"

namespace tps::cpu {
namespace {

using Longs = Vector<int64_t>;

template <class Index>
TPS_INLINE Extremes Survey(const Index* numbers, int64_t count, int64_t* totals) {
  using Own = Vector<Index>;
  Own least = Own{} + Limits<Index>::kHighest, greatest = {};
  Extremes found = {Limits<int64_t>::kHighest, 0};
  for (int64_t first = 0; first < count; first += kCheckpoint) {
    const int64_t end = Least(first + kCheckpoint, count);
    Vector<uint64_t> sums = {};
    int64_t at = first;
    for (; at + kLanes<Own> <= end; at += kLanes<Own>) {
      Prefetch(numbers + at, 2048);
      const Own values = Load<Own>(numbers + at);
      least = values < least ? values : least;
      greatest = values > greatest ? values : greatest;
#pragma GCC unroll 2
      for (int lane = 0; lane < kLanes<Own>; lane += kLanes<Longs>) {
        sums += BitCast<Vector<uint64_t>>(Load<Longs>(numbers + at + lane));
      }
    }
    uint64_t total = 0;
    for (; at < end; ++at) {
      found = {Least<int64_t>(found.least, numbers[at]),
               Greatest<int64_t>(found.greatest, numbers[at])};
      total += numbers[at];
    }
    if (!totals) continue;
    for (int lane = 0; lane < kLanes<Longs>; ++lane) total += sums[lane];
    *totals++ = total;
  }
  for (int lane = 0; lane < kLanes<Own>; ++lane) {
    found = {Least<int64_t>(found.least, least[lane]),
             Greatest<int64_t>(found.greatest, greatest[lane])};
  }
  return found;
}

template <int kShift>
TPS_INLINE Longs RunningTotals(Longs values) {
  if constexpr (kShift < kLanes<Longs>) {
    return RunningTotals<2 * kShift>(values + ShiftUp<kShift>(values, EachLane<Longs>{}));
  } else {
    return values;
  }
}

template <class Index>
TPS_INLINE void Accumulate(const Index* lengths, int64_t count, int64_t start, int64_t* splits) {
  *splits++ = start;
  int64_t at = 0;
  for (; at + kLanes<Longs> <= count; at += kLanes<Longs>) {
    Prefetch(lengths + at, 4096);
    const Longs totals = RunningTotals<1>(Load<Longs>(lengths + at));
    Store(totals + start, splits + at);
    start += totals[kLanes<Longs> - 1];
  }
  for (; at < count; ++at) splits[at] = start += lengths[at];
}

template <class Index>
TPS_INLINE void WidenAll(const Index* numbers, int64_t count, int64_t* out) {
  for (int64_t at = 0; at < count; at += kLanes<Longs>) {
    Prefetch(numbers + at, 4096);
    StoreAtMost(LoadAtMost<Longs>(numbers + at, count - at), out + at, count - at);
  }
}

}  // namespace

namespace TPS_TARGET {

void AddIndexKernels(IndexKernels& kernels) {
  kernels.survey = [](Indices numbers, int64_t first, int64_t count, int64_t* totals) {
    return numbers.Visit([=](const auto* data) { return Survey(data + first, count, totals); });
  };
  kernels.accumulate = [](Indices lengths, int64_t first, int64_t count, int64_t start,
                          int64_t* splits) {
    lengths.Visit([=](const auto* data) { Accumulate(data + first, count, start, splits); });
  };
  kernels.widen = [](Indices numbers, int64_t first, int64_t count, int64_t* out) {
    numbers.Visit([=](const auto* data) { WidenAll(data + first, count, out); });
  };
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
