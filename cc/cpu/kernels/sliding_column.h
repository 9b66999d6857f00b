// Sliding ranges over one column, with vectors along the entries and across the ranges.

#ifndef TPS_CPU_KERNELS_SLIDING_COLUMN_H_
#define TPS_CPU_KERNELS_SLIDING_COLUMN_H_

#include "cc/cpu/kernels/sliding.h"

namespace tps::cpu {
namespace {

// The scratch has a state for each bound about the cut: of the entries between the two.
template <class Monoid, class T>
class ColumnSlide {
 public:
  static void Run(const Source& given, Bounds ranges, int64_t count, SlidingCut& last_cut,
                  States scratch, States out) {
    SlidingCut cut = last_cut;
    for (int64_t at = 0; at < count;) {
      const int64_t start = ranges.starts[at], end = ranges.ends[at];
      if (start == end) {
        StoreState(Monoid::Identity(), out, at++);
        continue;
      }
      if (__builtin_expect(start >= cut.entry, 0)) {
        cut = {end, end - start};
        Scan<false>(given, {start, end}, scratch, 0);
        StoreState(Monoid::Identity(), scratch, cut.suffixes);
        const int64_t furthest = FurthestEnd(ranges.Part(at, ranges.count - at));
        Scan<true>(given, {end, furthest}, scratch, cut.suffixes + 1);
      }
      // The ranges whose two states lie within a vector of this one's are answered with it.
      const Integers starts = LoadBounds<V>(ranges.starts + at, count - at, start);
      const Integers ends = LoadBounds<V>(ranges.ends + at, count - at, end);
      const auto is_empty = starts - ends == static_cast<Lane>(end - start);
      const Lane reach = Least<int64_t>(cut.entry - start, kLanes<V>);
      const uint64_t near = BitsOf(starts < reach) & BitsOf(ends < kLanes<V>);
      const int64_t origin = cut.entry - cut.suffixes;
      const State older = LoadState<Monoid>(scratch.data, scratch.plane, start - origin);
      const State newer = LoadState<Monoid>(scratch.data, scratch.plane, end - origin);
      const State both = Monoid::Combine(Pick(older, starts), Pick(newer, ends));
      StoreState(Choose(is_empty, Monoid::Identity(), both), out, at);
      at += __builtin_ctzll(~(near | BitsOf(is_empty)));
    }
    last_cut = cut;
  }

 private:
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  using Integers = IntegersLike<V>;
  using Lane = LaneOf<Integers>;

  // Writes the prefixes of some entries, or their suffixes, in order from state `to` on.
  template <bool kForward>
  static __attribute__((noinline)) void Scan(Source source, Span entries, States out, int64_t to) {
    const int64_t vectors = CeilDivide<int64_t>(entries.size(), kLanes<V>);
    const auto offset_of = [=](int64_t at) __attribute__((always_inline)) {
      return (kForward ? at : vectors - 1 - at) * kLanes<V>;
    };
    RunningFold<Monoid>(
        vectors,
        [&](int64_t at) __attribute__((always_inline)) {
          const int64_t entry = entries.start + offset_of(at);
          return ScanLanes<kForward, 1>(Read(source, entry, entries.end - entry), EachLane<V>{});
        },
        [&](int64_t at, State state)
            __attribute__((always_inline)) { StoreState(state, out, to + offset_of(at)); },
        [](State state) __attribute__((always_inline)) {
          return Pick(state, Integers{} + (kForward ? kLanes<V> - 1 : 0));
        });
  }

  // Lanes from `room` on hold the identity.
  static TPS_INLINE State Read(const Source& source, int64_t entry, int64_t room) {
    const T* data = static_cast<const T*>(source.data);
    Row<V> row = {};
    if (source.lookup) {
      T values[kLanes<V>] = {};
      for (int64_t lane = 0; lane < Least<int64_t>(room, kLanes<V>); ++lane) {
        values[lane] = data[source.lookup[entry + lane]];
      }
      row.value = Load<V>(values);
    } else {
      row.value = LoadAtMost<V>(data + entry, room);
    }
    if constexpr (Monoid::kReadsWeights) {
      row.weight = LoadAtMost<V>(static_cast<const LaneOf<V>*>(source.weights) + entry, room);
    }
    if constexpr (Monoid::kReadsPositions) row.position = Iota<V>() + Splat<V>(entry);
    return Choose(FirstLanes<V>(room), Monoid::Lift(row), Monoid::Identity());
  }

  // Combines each lane with all those before it, or after it.
  template <bool kForward, int kShift, int... kLane>
  static TPS_INLINE State ScanLanes(State state, std::integer_sequence<int, kLane...> lanes) {
    if constexpr (kShift < kLanes<V>) {
      State moved;
#pragma GCC unroll 4
      for (int field = 0; field < Monoid::kFields; ++field) {
        const V own = state.at[field], none = Monoid::Identity().at[field];
        moved.at[field] =
            kForward ? ShiftUp<kShift>(own, lanes, none) : Shuffle<(kLane + kShift)...>(own, none);
      }
      return ScanLanes<kForward, 2 * kShift>(Monoid::Combine(moved, state), lanes);
    }
    return state;
  }
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_SLIDING_COLUMN_H_
