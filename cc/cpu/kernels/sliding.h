// Folds ranges whose starts and ends never decrease, with two combines a row and one a range.
//
// A cut lies at the end of some range. The ranges that start before it are the suffix of the rows
// up to the cut and the prefix of those after it. The first range that does not makes a new cut.

#ifndef TPS_CPU_KERNELS_SLIDING_H_
#define TPS_CPU_KERNELS_SLIDING_H_

#include "cc/cpu/kernels/readers.h"
#include "cc/cpu/kernels/shuffles.h"

namespace tps::cpu {
namespace {

// The state of all that has been added to it. Totals move up a level as in a counter, so a term
// passes through few roundings however many follow it.
template <class Monoid>
class RunningTotal {
 public:
  using State = typename Monoid::State;
  // How many terms to add up before each call. Only float32 has few digits to spare.
  static constexpr int64_t kTerms = std::is_same_v<LaneOf<VectorOf<Monoid>>, float> ? kChunk : 1024;

  // Takes the total of the next kTerms terms, and returns that of all.
  __attribute__((noinline)) void Add(const State& terms, State& all) {
    all = terms;
    int64_t rest = count_++;
    int level = 0;
    for (; rest % kRadix == kRadix - 1; rest /= kRadix)
      all = Monoid::Combine(levels_[level++], all);
    levels_[level] = all = rest % kRadix ? Monoid::Combine(levels_[level], all) : all;
    while (++level, rest /= kRadix) {
      if (rest % kRadix) all = Monoid::Combine(levels_[level], all);
    }
  }

 private:
  static constexpr int64_t kRadix = 16;

  int64_t count_ = 0;
  State levels_[12];
};

// Calls write(at, state) with the combination of read(0), ... read(at), up to `count`. Of each such
// state, carry(state) is what the next one starts from.
template <class Monoid, class Read, class Write, class Carry>
TPS_INLINE void RunningFold(int64_t count, Read read, Write write, Carry carry) {
  using State = typename Monoid::State;
  constexpr int64_t kTerms = RunningTotal<Monoid>::kTerms;
  RunningTotal<Monoid> totals;
  State earlier = Monoid::Identity();
  for (int64_t at = 0; at < count;) {
    State recent = Monoid::Identity();
    for (const int64_t stop = Least(at + kTerms, count); at < stop; ++at) {
      recent = Monoid::Combine(recent, read(at));
      write(at, at < kTerms ? recent : Monoid::Combine(earlier, recent));
      recent = carry(recent);
    }
    if (at == count) break;
    const State terms = recent;
    State all;
    totals.Add(terms, all);
    earlier = all;
  }
}

// Writes, from state `to` on, the states of 1, 2, ... `count` entries from `first` in steps of
// `step`.
template <class Monoid, class Reader>
TPS_INLINE void FoldEachMore(const Source& source, const Reader& reader, int64_t first,
                             int64_t count, int64_t step, States out, int64_t to) {
  using State = typename Monoid::State;
  ForEachColumn<Monoid>(source.width, [&](int64_t column) __attribute__((always_inline)) {
    RunningFold<Monoid>(
        count,
        [&](int64_t at) __attribute__((always_inline)) {
          return ReadEntry(reader, source, first + at * step, column);
        },
        [&](int64_t at, State state) __attribute__((always_inline)) {
          StoreState(state, out, (to + at) * source.width + column);
        },
        [](State state) __attribute__((always_inline)) { return state; });
  });
}

// The furthest end of the ranges that start before the end of the first, which has entries. Empty
// ones do not count: a mask leaves them anywhere.
__attribute__((noinline, unused)) int64_t FurthestEnd(Bounds ranges) {
  using Longs = Vector<int64_t>;
  int64_t last = ranges.count - 1;
  for (int64_t at = 0; at < ranges.count; at += kLanes<Longs>) {
    const Longs starts = LoadAtMost<Longs>(ranges.starts + at, ranges.count - at);
    const Longs ends = LoadAtMost<Longs>(ranges.ends + at, ranges.count - at);
    if (const uint64_t beyond = BitsOf(starts >= ranges.ends[0]) & BitsOf(starts < ends)) {
      last = at + __builtin_ctzll(beyond) - 1;
      break;
    }
  }
  while (ranges.starts[last] == ranges.ends[last]) --last;
  return ranges.ends[last];
}

template <class Monoid>
__attribute__((noinline)) void StoreIdentity(States to, int64_t state, int64_t width) {
  ForEachColumn<Monoid>(width, [&](int64_t column) __attribute__((always_inline)) {
    StoreState(Monoid::Identity(), to, state * width + column);
  });
}

template <class Monoid, class Reader>
void Slide(const Source& given, Bounds ranges, int64_t count, SlidingCut& last_cut, States scratch,
           States out) {
  const Source source = given;
  const Reader reader(source);
  const int64_t width = source.width;
  SlidingCut cut = last_cut;
  for (int64_t at = 0; at < count; ++at) {
    const int64_t start = ranges.starts[at], end = ranges.ends[at];
    if (start == end) {
      StoreIdentity<Monoid>(out, at, width);
      continue;
    }
    if (__builtin_expect(start >= cut.entry, 0)) {
      const int64_t furthest = FurthestEnd(ranges.Part(at, ranges.count - at));
      // The suffixes come first, then the identity, and then the prefixes.
      cut = {end, end - start};
      for (int side = 0; side < 2; ++side) {
        FoldEachMore<Monoid>(source, reader, end - 1 + side, side ? furthest - end : end - start,
                             2 * side - 1, scratch, side * (cut.suffixes + 1));
        if (side == 0) StoreIdentity<Monoid>(scratch, cut.suffixes, width);
      }
    }
    const int64_t older = cut.entry - 1 - start, newer = cut.suffixes + (end - cut.entry);
    ForEachColumn<Monoid>(width, [&](int64_t column) __attribute__((always_inline)) {
      const auto state = [&](int64_t own) __attribute__((always_inline)) {
        return LoadState<Monoid>(scratch.data, scratch.plane, own * width + column);
      };
      StoreState(Monoid::Combine(state(older), state(newer)), out, at * width + column);
    });
  }
  last_cut = cut;
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_SLIDING_H_
