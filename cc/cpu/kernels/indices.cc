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
      PrefetchTrail(numbers + at);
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

template <class Index>
TPS_INLINE bool ReadRanges(const Index* pairs, int64_t count, int64_t rows, int64_t offset,
                           int64_t* starts, int64_t* ends, RangeSurvey& survey) {
  using Unsigned = Vector<uint64_t>;  // bad bounds may wrap
  constexpr int kStep = kLanes<Longs>;
  const auto side = [](const Index* from, int which) __attribute__((always_inline)) {
    const Longs picks = 2 * Iota<Longs>() + which;
    return BitCast<Unsigned>(Permute(Load<Longs>(from), Load<Longs>(from + kStep), picks));
  };
  Unsigned faults = {}, overlaps = {}, retreats = {}, leaves_gap = {}, total = {};
  Longs shortest = Longs{} + Limits<int64_t>::kHighest, longest = {}, furthest = {};
  for (int64_t at = 0; at < count; at += kStep) {
    PrefetchTrail(pairs + 2 * at);
    const Unsigned start = side(pairs + 2 * at, 0), end = side(pairs + 2 * at, 1);
    const Unsigned last_start = side(pairs + 2 * at - 2, 0), last_end = side(pairs + 2 * at - 2, 1);
    const Longs length = BitCast<Longs>(end - start);
    faults |= start | end | (end - start - 1) | (rows - end);
    overlaps |= start - last_end;
    retreats |= (start - last_start) | (end - last_end);
    leaves_gap |= (last_end - start) | (end - last_start);
    total += end - start;
    shortest = length < shortest ? length : shortest;
    longest = length > longest ? length : longest;
    furthest = BitCast<Longs>(end) > furthest ? BitCast<Longs>(end) : furthest;
    Store(BitCast<Longs>(start + offset), starts + at);
    Store(BitCast<Longs>(end + offset), ends + at);
  }
  if (Any(BitCast<Longs>(faults) < 0)) return false;
  survey.order.overlaps = -Any(BitCast<Longs>(overlaps) < 0);
  survey.order.retreats = -Any(BitCast<Longs>(retreats) < 0);
  survey.order.leaves_gap = -Any(BitCast<Longs>(leaves_gap) < 0);
  for (int lane = 0; lane < kStep; ++lane) {
    survey.total += total[lane];
    survey.shortest = Least<int64_t>(survey.shortest, shortest[lane]);
    survey.longest = Greatest<int64_t>(survey.longest, longest[lane]);
    survey.order.furthest = Greatest<int64_t>(survey.order.furthest, furthest[lane] + offset);
  }
  return true;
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
  kernels.read_ranges = [](Indices pairs, int64_t first, int64_t count, int64_t rows,
                           int64_t offset, int64_t* starts, int64_t* ends, RangeSurvey& survey) {
    return pairs.Visit([&](const auto* data) {
      return ReadRanges(data + 2 * first, count, rows, offset, starts, ends, survey);
    });
  };
  kernels.widen = [](Indices numbers, int64_t first, int64_t count, int64_t* out) {
    numbers.Visit([=](const auto* data) { WidenAll(data + first, count, out); });
  };
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
