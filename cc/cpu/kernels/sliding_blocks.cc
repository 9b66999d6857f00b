// Windows of a fixed number of rows, with vectors across blocks, for the target TPS_TARGET.

#include "cc/cpu/blocks.h"
#include "cc/cpu/kernels/sliding.h"

namespace tps::cpu {
namespace {

// Swaps rows and columns of a square of vectors.
template <int kUnit = 1, class V>
TPS_INLINE void Transpose(V (&square)[kLanes<V>]) {
  if constexpr (kUnit < kLanes<V>) {
#pragma GCC unroll 16
    for (int at = 0; at < kLanes<V>; ++at) {
      if (at & kUnit) continue;
      const V a = square[at], b = square[at + kUnit];
      square[at] = Interleave<kUnit, false>(a, b, EachLane<V>{});
      square[at + kUnit] = Interleave<kUnit, true>(a, b, EachLane<V>{});
    }
    Transpose<2 * kUnit>(square);
  }
}

// A vector of runs, and the way between their rows and vectors that have one row of each.
template <class T>
class Runs {
 public:
  using V = Vector<T>;
  static constexpr int kCount = kLanes<V>;

  // Lanes past the last run start at the end of its strand.
  __attribute__((noinline)) Runs(const Blocks& blocks, int64_t first) : blocks_(blocks) {
    for (int lane = 0; lane < kCount; ++lane) {
      const int64_t run = Least(first + lane, blocks.runs - 1);
      const int64_t strand = run / blocks.runs_per_strand;
      origins_[lane] = strand / blocks.width * blocks.pitch + strand % blocks.width;
      starts_[lane] = run < first + lane ? blocks.rows : run % blocks.runs_per_strand * blocks.run;
    }
  }

  // For each lane, number(the first row of its run).
  template <class Number>
  TPS_INLINE V Each(Number number) const {
    T numbers[kCount];
    for (int lane = 0; lane < kCount; ++lane) numbers[lane] = number(starts_[lane]);
    return Load<V>(numbers);
  }

  // From so many rows before each run. Outside the strand, a lane gets any value.
  __attribute__((noinline)) void Read(int64_t back, V* to) const {
    const T* x = static_cast<const T*>(blocks_.x);
    const Span shared = SharedSquares(back);
    const T* rows[kCount];
    for (int lane = 0; lane < kCount && shared.size() > 0; ++lane) {
      rows[lane] = x + (origins_[lane] + starts_[lane] - back + shared.start);
    }
    for (int64_t at = 0; at < shared.size(); at += kCount) {
      V square[kCount];
#pragma GCC unroll 16
      for (int lane = 0; lane < kCount; ++lane) square[lane] = Load<V>(rows[lane] + at);
      Transpose(square);
#pragma GCC unroll 16
      for (int row = 0; row < kCount; ++row) to[shared.start + at + row] = square[row];
    }
    T* lanes = reinterpret_cast<T*>(to);
    ForEachOther(back, shared, [=](int64_t own, int64_t at) { lanes[own] = x[at]; });
  }

  __attribute__((noinline)) void Write(const V* from) const {
    T* result = static_cast<T*>(blocks_.result);
    const Span shared = SharedSquares(0);
    T* rows[kCount];
    for (int lane = 0; lane < kCount; ++lane) rows[lane] = result + origins_[lane] + starts_[lane];
    for (int64_t at = shared.start; at < shared.end; at += kCount) {
      V square[kCount];
#pragma GCC unroll 16
      for (int row = 0; row < kCount; ++row) square[row] = from[at + row];
      Transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kCount; ++lane) Store(square[lane], rows[lane] + at);
    }
    const T* lanes = reinterpret_cast<const T*>(from);
    ForEachOther(0, shared, [=](int64_t own, int64_t at) { result[at] = lanes[own]; });
  }

  // Moving rows waits for memory and folding them does not, so each step of a fold fetches a vector
  // for a later move. Over one column the runs lie end to end, and `step` counts from their start.
  TPS_INLINE void Fetch(const void* array, int64_t step) const {
    Prefetch<false>(array, (origins_[0] + starts_[0] + step * kCount) * sizeof(T));
  }

 private:
  // The steps of a lane that lie in its strand.
  TPS_INLINE Span Inside(int lane, int64_t back) const {
    const int64_t first = starts_[lane] - back;
    return {Greatest<int64_t>(-first, 0), Least(blocks_.run, blocks_.rows - first)};
  }

  // Those that can move a square at a time.
  TPS_INLINE Span SharedSquares(int64_t back) const {
    Span shared = {0, blocks_.width == 1 ? blocks_.run : 0};
    for (int lane = 0; lane < kCount; ++lane) {
      const Span own = Inside(lane, back);
      shared = {Greatest(shared.start, own.start), Least(shared.end, own.end)};
    }
    if (shared.size() < kCount) return {0, 0};
    return {shared.start, shared.end - shared.size() % kCount};
  }

  // Calls move(element among the vectors, element of the array) for the other steps.
  template <class Move>
  TPS_INLINE void ForEachOther(int64_t back, Span shared, Move move) const {
    const int64_t width = blocks_.width;
    for (int lane = 0; lane < kCount; ++lane) {
      const Span own = Inside(lane, back);
      const int64_t origin = origins_[lane] + (starts_[lane] - back) * width;
      for (int64_t at = own.start; at < shared.start; ++at) {
        move(at * kCount + lane, origin + at * width);
      }
      for (int64_t at = Greatest(own.start, shared.end); at < own.end; ++at) {
        move(at * kCount + lane, origin + at * width);
      }
    }
  }

  const Blocks& blocks_;
  int64_t origins_[kCount], starts_[kCount];
};

template <class Monoid, class Read, class Write>
TPS_INLINE void Scan(int64_t count, Read read, Write write) {
  using State = typename Monoid::State;
  RunningFold<Monoid>(count, read, write,
                      [](State state) __attribute__((always_inline)) { return state; });
}

template <class Monoid, class T>
void Summarize(const Blocks& blocks, int64_t first, void* scratch) {
  using State = typename Monoid::State;
  using V = Vector<T>;
  V* rows = static_cast<V*>(scratch);
  const Runs<T> runs(blocks, first);
  runs.Read(0, rows);
  const int64_t block = blocks.block, tail = blocks.size % block;
  StoreState(Monoid::Identity(), blocks.tails, first);
  Scan<Monoid>(
      block,
      [&](int64_t at)
          __attribute__((always_inline)) { return Monoid::Lift({rows[block - 1 - at], V{}, V{}}); },
      [&](int64_t at, State state) __attribute__((always_inline)) {
        runs.Fetch(blocks.x, block + at);
        if (at + 1 == tail) StoreState(state, blocks.tails, first);
        if (at + 1 == block) StoreState(state, blocks.totals, first);
      });
}

// The size - block rows before each block: whole blocks, and the tail of one more.
template <class Monoid, class T>
__attribute__((noinline)) void FoldMiddles(const Blocks& blocks, const Runs<T>& runs, int64_t first,
                                           typename Monoid::State& middles) {
  using State = typename Monoid::State;
  const int64_t parts = blocks.size / blocks.block;
  const Vector<T> earlier =
      runs.Each([&](int64_t start) { return Least(start / blocks.block, parts); });
  Scan<Monoid>(
      parts,
      [&](int64_t at) __attribute__((always_inline)) {
        const States from = at + 1 < parts ? blocks.totals : blocks.tails;
        const State part = LoadState<Monoid>(from.data, from.plane, first - 1 - at);
        return Choose(earlier > static_cast<T>(at), part, Monoid::Identity());
      },
      [&](int64_t, State state) __attribute__((always_inline)) { Assign(state, middles); });
}

// Writes the state of all that each window of a block has before the block. `oldest` has their
// first rows, of which the first `absent` lie before the strand.
template <class Monoid, class V>
TPS_INLINE void FoldSuffixes(const V* oldest, V absent, int64_t block,
                             const typename Monoid::State& middles, typename Monoid::State* to) {
  using State = typename Monoid::State;
  V step = Splat<V>(block);
  Scan<Monoid>(
      block,
      [&](int64_t at) __attribute__((always_inline)) {
        step -= 1;
        if (at == 0) return middles;
        return Choose(step >= absent, Monoid::Lift({oldest[block - 1 - at], V{}, V{}}),
                      Monoid::Identity());
      },
      [&](int64_t at, State state)
          __attribute__((always_inline)) { Assign(state, to[block - 1 - at]); });
}

template <template <class> class Over, class T>
void Slide(const Blocks& blocks, int64_t first, void* scratch) {
  using V = Vector<T>;
  using Monoid = typename Over<V>::Forward;
  using State = typename Monoid::State;
  const int64_t size = blocks.size, block = blocks.block, run = blocks.run;
  V *const newest = static_cast<V*>(scratch), *const oldest = newest + run + kSlack;
  State* const suffixes = reinterpret_cast<State*>(oldest + run + kSlack);
  const Runs<T> runs(blocks, first);
  runs.Read(size - 1, oldest);
  runs.Read(0, newest);
  State middles = Monoid::Identity();
  if (block < size) FoldMiddles<Monoid>(blocks, runs, first, middles);

  const V absent = runs.Each([=](int64_t start) { return Least(size - 1 - start, run); });
  const V before = runs.Each([&](int64_t start) { return start - blocks.ddof; });
  const V full = Splat<V>(size - blocks.ddof);
  const void *const x = blocks.x, *const result = blocks.result;
  V step = {};
  for (int64_t start = 0; start < run; start += block) {
    FoldSuffixes<Monoid>(oldest + start, absent - step, block, middles, suffixes);
    V* const rows = newest + start;
    Scan<Monoid>(
        block,
        [&](int64_t at)
            __attribute__((always_inline)) { return Monoid::Lift({rows[at], V{}, V{}}); },
        [&](int64_t at, State prefix) __attribute__((always_inline)) {
          runs.Fetch(x, run + start + at);
          runs.Fetch(result, start + at);
          step += 1;
          const V count = Lanes<V>::Min(before + step, full);
          rows[at] = Over<V>::Finish(Monoid::Combine(suffixes[at], prefix), {count, V{}});
        });
  }
  runs.Write(newest);
}

template <template <class> class Over, class T>
TPS_INLINE BlockKernels Describe() {
  using Monoid = typename Over<Vector<T>>::Forward;
  return {kLanes<Vector<T>>, Monoid::kFields, Summarize<Monoid, T>, Slide<Over, T>};
}

template <class T>
TPS_INLINE BlockKernels KernelsOf(Reduction reduction) {
  return reduction == Reduction::kSum    ? Describe<Sum, T>()
         : reduction == Reduction::kMean ? Describe<Mean, T>()
         : reduction == Reduction::kMin  ? Describe<Min, T>()
         : reduction == Reduction::kMax  ? Describe<Max, T>()
         : reduction == Reduction::kVar  ? Describe<Var, T>()
         : reduction == Reduction::kStd  ? Describe<Std, T>()
                                         : BlockKernels{0, 0, nullptr, nullptr};
}

}  // namespace

namespace TPS_TARGET {

BlockKernels BlockKernelsOf(Reduction reduction, DType dtype) {
  return dtype == DType::kFloat64 ? KernelsOf<double>(reduction) : KernelsOf<float>(reduction);
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
