// Folds with vectors across a row. Each row is read once, from front to back.

#ifndef TPS_CPU_KERNELS_FOLD_WIDE_H_
#define TPS_CPU_KERNELS_FOLD_WIDE_H_

#include "cc/cpu/kernels/readers.h"
#include "cc/cpu/kernels/results.h"

namespace tps::cpu {
namespace {

// The last vector of a row is moved back to end with it. Some columns are then folded twice, and
// none needs a mask.
template <class Monoid, class Reader>
class WideFold {
 public:
  static void Run(const Source& source, Bounds groups, int64_t longest, States out) {
    Start<States>(source, groups, longest, out);
  }

  template <bool kAreMeans>
  static void RunAndFinish(const Source& source, Bounds groups, States spare, void* results,
                           bool streams) {
    Start<const Finisher&>(source, groups, kAnyLength,
                           {static_cast<T*>(results), spare, kAreMeans, streams});
  }

 private:
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  using T = typename Reader::Element;
  using Finisher = ResultRows<Monoid, T>;

  // The accumulators leave some registers for the arithmetic. Those of wider rows stay in L1.
  static constexpr int kInRegisters = Monoid::kFields == 1                         ? 8
                                      : kVectorBytes == 64 || Monoid::kFields == 2 ? 4
                                                                                   : 2;
  static constexpr int kInMemory = 0;
  // They are then loaded and stored once for two rows.
  static constexpr int kRowsAtOnce = Reader::kIsBusy ? 2 : 1;
  // Costly states take in the two together, and need no identity to start from.
  static constexpr bool kJoinsRowsFirst =
      Monoid::kFields > 1 && !Monoid::kUniformFields && Reader::kPlanes == 1;
  // With one operation a vector, the branches would be most of the work. So the cheapest monoids
  // have copies of the loop for rows in order, and for rows of up to 2, 4 and 16 vectors.
  static constexpr bool kHasCopies = Monoid::kFields == 1 && Reader::kIsBusy;
  // Scattered rows take longer to arrive.
  static constexpr int64_t kScatteredBytesAhead = 2 * kBytesAhead, kMostRowsAhead = 64;
  static constexpr int64_t kLine = kCacheLine / sizeof(T);
  static constexpr int64_t kColumnsPerPrefetch = 8 * kLine;
  // Fetches that go back and forth between neighbouring rows take up to half as long again as
  // those in order. But in order they run a whole row ahead, which must fit L1.
  static constexpr size_t kMostRowBytesInStretch = 16 << 10;

  template <class Out>
  static TPS_INLINE void Start(const Source& source, Bounds groups, int64_t longest, Out out) {
    const int64_t vectors = CeilDivide<int64_t>(source.width, kLanes<V>);
    const auto loop =
        source.lookup ? LoopFor<Out, true>(vectors) : LoopFor<Out, !kHasCopies>(vectors);
    loop(source, groups, longest, out);
  }

  template <class Out, bool kMayLookUp>
  static TPS_INLINE auto LoopFor(int64_t vectors) {
    constexpr int kFewest = kHasCopies ? 5 : 2;
    auto loop = Loop<Out, kMayLookUp, kInMemory, kInMemory>;
    if (vectors <= kInRegisters) loop = Loop<Out, kMayLookUp, kFewest, kInRegisters>;
    if (vectors == 1) loop = Loop<Out, kMayLookUp, 1, 1>;
    if constexpr (kHasCopies) {
      if (vectors == 2) loop = Loop<Out, kMayLookUp, 2, 2>;
      // A few of these spill, but a short loop still lets the next rows' fetches start early.
      if (vectors > kInRegisters && vectors <= 2 * kInRegisters) {
        loop = Loop<Out, kMayLookUp, kInRegisters + 1, 2 * kInRegisters>;
      }
      if (vectors == 3 || vectors == 4) loop = Loop<Out, kMayLookUp, 3, 4>;
    }
    return loop;
  }

  template <class Out, bool kMayLookUp, int kFewest, int kMost>
  static void Loop(const Source& given, Bounds groups, int64_t longest, Out out) {
    Source source = given;
    if (!kMayLookUp) source.lookup = {};
    // With copies, rows in order take the twin of this loop.
    constexpr bool kLooksUp = kMayLookUp && kHasCopies;
    if (kLooksUp && !source.lookup) __builtin_unreachable();
    const Reader reader(source);
    if constexpr (std::is_same_v<Out, States>) {
      WideFold(source, reader, out, kMost).template EachGroup<kFewest, kMost>(groups, longest);
    } else {
      WideFold(source, reader, out.spare, kMost)
          .template EachResult<kFewest, kMost>(given, groups, out);
    }
  }

  TPS_INLINE WideFold(const Source& source, const Reader& reader, States out, int vectors)
      : data_(static_cast<const T*>(source.data)),
        width_(source.width),
        last_(Greatest<int64_t>(width_ - kLanes<V>, 0)),
        plane_(source.size),
        lookup_(source.lookup),
        last_entry_(source.entries - 1),
        rows_ahead_(lookup_ ? Least(CeilDivide<int64_t>(kScatteredBytesAhead, width_ * sizeof(T)),
                                    kMostRowsAhead)
                            : 0),
        out_(out),
        reader_(reader),
        trails_(kHasCopies && sizeof(T) >= 4 && source.streams && !lookup_ &&
                Lookahead::ShouldTrail()),
        fetches_one_stretch_(kRowsAtOnce > 1 && !lookup_ && !trails_ &&
                             width_ * sizeof(T) <= kMostRowBytesInStretch),
        reads_(trails_ && vectors != kInMemory ? Lookahead::Trailing() : Lookahead::OfReads()) {}

  template <int kFewest, int kVectors>
  TPS_INLINE void EachGroup(Bounds groups, int64_t longest) const {
    for (int64_t group = 0, own = 0; group < groups.count; ++group, own += width_) {
      int64_t entry = groups.starts[group];
      const int64_t end = groups.ends[group] - entry > longest ? entry : groups.ends[group];
      // Further chunks go through the next group's place.
      for (int64_t to = own;; to = own + width_) {
        const int64_t stop = Least(entry + kChunk, end);
        if constexpr (kVectors == kInMemory) {
          InMemory(entry, stop, to);
        } else {
          InRegisters<kFewest, kVectors>(
              entry, stop, [&](auto each) __attribute__((always_inline)) {
                each([&](State state, int64_t column, Part)
                         __attribute__((always_inline)) { Write(state, to + column); });
              });
        }
        if (__builtin_expect(to != own, 0)) AddNextState<Monoid>(out_, own, width_);
        if (__builtin_expect((entry = stop) == end, 1)) break;
      }
    }
  }

  template <int kFewest, int kVectors>
  TPS_INLINE void EachResult(const Source& source, Bounds groups, const Finisher& given) const {
    const Finisher results = given;
    RowStream<T, V> stream(results.data, width_);
    for (int64_t group = 0, at = 0; group < groups.count; ++group, at += width_) {
      const int64_t start = groups.starts[group], rows = groups.ends[group] - start;
      if (__builtin_expect(rows > kChunk, 0)) {
        stream.Close();
        Run(source, groups.Part(group, 1), kAnyLength, out_);
        given.WriteSpare(at, rows, width_);
        stream.Open(results.data + at + width_);
      } else if constexpr (kVectors == kInMemory) {
        InMemory(start, start + rows, 0);
        given.WriteSpare(at, rows, width_);
      } else {
        InRegisters<kFewest, kVectors>(start, start + rows,
                                       [&](auto each) __attribute__((always_inline)) {
                                         results.Write(at, rows, stream, each);
                                       });
      }
    }
    stream.Close();
  }

  // The branches on the width go the same way for every row. It ends with keep(each), where `each`
  // is as ResultRows takes it.
  template <int kFewest, int kVectors, class Keep>
  TPS_INLINE void InRegisters(int64_t entry, int64_t end, Keep keep) const {
    State sums[kVectors], last = Monoid::Identity();
#pragma GCC unroll 16
    for (State& sum : sums) sum = last;
    // A chunk of short rows reaches at most two pages.
    constexpr bool kAreShort = kChunk * kVectors * kLanes<V> * sizeof(T) <= kPageBytes;
    if (kAreShort && !lookup_) reads_.FetchPage(data_ + entry * width_);
    for (; entry < end; ++entry) {
      const T* row = data_ + lookup_.Map(entry) * width_;
      if (!kAreShort && !lookup_) reads_.FetchPage(row);
      PrefetchAhead<kFewest>(row, entry, 0, kVectors * kLanes<V>);
      const Row<V> scalars = reader_.Scalars(entry);
      const State before = last;
      last = Monoid::Combine(before, reader_.template Read<kVectors == 1>(row + last_, scalars));
#pragma GCC unroll 16
      for (int k = 0; k < kVectors - 1; ++k) {
        if (k >= kFewest - 1 && k * kLanes<V> >= last_) break;
        sums[k] = Add(sums[k], before, row + k * kLanes<V>, scalars);
      }
    }
    keep([&](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 16
      for (int k = 0; k < kVectors - 1; ++k) {
        if (k >= kFewest - 1 && k * kLanes<V> >= last_) break;
        if (Monoid::kUniformFields) Assign(WithUniformFields<Monoid>(sums[k], last), sums[k]);
        body(sums[k], k * kLanes<V>, k == 0 ? Part::kFirst : Part::kMiddle);
      }
      body(last, last_, kVectors == 1 ? Part::kFirst : Part::kLast);
    });
  }

  TPS_INLINE void InMemory(int64_t entry, int64_t end, int64_t to) const {
    State last = Monoid::Identity();
    for (int64_t column = 0; entry == end && column < last_; column += kLanes<V>) {
      StoreState(last, out_, to + column);
    }
    bool is_first = trails_ ? entry == end : (end - entry) % kRowsAtOnce == 0;
    if (!is_first) AddRows<1>(entry++, to, true, last);
    // Two rows at once would jump back and forth in memory.
    while (trails_ && entry < end) AddRows<1>(entry++, to, false, last);
    for (; entry < end; entry += kRowsAtOnce, is_first = false) {
      AddRows<kRowsAtOnce>(entry, to, is_first, last);
    }
    StoreState(last, out_, to + last_);
  }

  template <int kRows>
  TPS_INLINE void AddRows(int64_t entry, int64_t to, bool is_first, State& last) const {
    const T* rows[kRows];
    Row<V> scalars[kRows];
    State before[kRows];
#pragma GCC unroll 2
    for (int k = 0; k < kRows; ++k) {
      rows[k] = data_ + lookup_.Map(entry + k) * width_;
      scalars[k] = reader_.Scalars(entry + k);
      before[k] = last;
      if (!kJoinsRowsFirst) last = Add(last, last, rows[k] + last_, scalars[k]);
    }
    if constexpr (kJoinsRowsFirst) last = AddJoined(last, is_first, rows, scalars, last_);
    for (int64_t column = 0; column < last_;) {
      const int64_t stop = Least(column + kColumnsPerPrefetch, width_);
#pragma GCC unroll 2
      for (int k = 0; k < kRows; ++k) {
        // One stretch of memory, a row further on, at the pace of all the rows together.
        const int64_t in_stretch = width_ + (kRows - 1) * column + k * (stop - column);
        const T* row = fetches_one_stretch_ ? rows[0] + in_stretch : rows[k];
        if (!lookup_) reads_.FetchPage(row + column);
        PrefetchAhead<kInMemory>(row, entry + k, column, stop);
      }
      for (const int64_t end = Least(stop, last_); column < end; column += kLanes<V>) {
        State sum =
            is_first ? Monoid::Identity() : LoadState<Monoid>(out_.data, out_.plane, to + column);
        if constexpr (kJoinsRowsFirst) {
          sum = AddJoined(sum, is_first, rows, scalars, column);
        } else {
#pragma GCC unroll 2
          for (int k = 0; k < kRows; ++k) sum = Add(sum, before[k], rows[k] + column, scalars[k]);
        }
        Write(sum, to + column);
      }
    }
  }

  template <int kRows>
  TPS_INLINE State AddJoined(State sum, bool is_first, const T* (&rows)[kRows],
                             const Row<V> (&scalars)[kRows], int64_t column) const {
    State joined = reader_.template Read<false>(rows[0] + column, scalars[0]);
    if constexpr (kRows == 2) joined = Add(joined, joined, rows[1] + column, scalars[1]);
    if (!is_first) Assign(Monoid::Combine(sum, joined), joined);
    return joined;
  }

  // States of one field may go straight to the result, which is in no cache.
  TPS_INLINE void Write(State state, int64_t at) const {
    if (kHasCopies) writes_.Fetch(static_cast<LaneOf<V>*>(out_.data) + at);
    StoreState(state, out_, at);
  }

  // With the uniform fields of one state for all, the compiler works them out once for a row.
  TPS_INLINE State Add(State sum, State uniform, const T* at, Row<V> scalars) const {
    const State next = reader_.template Read<false>(at, scalars);
    return Monoid::Combine(WithUniformFields<Monoid>(sum, uniform), next);
  }

  // Fetches these columns of a later row, which has at least kFewest vectors.
  template <int kFewest>
  TPS_INLINE void PrefetchAhead(const T* row, int64_t entry, int64_t column, int64_t end) const {
    constexpr bool kAreConstant = kFewest != kInMemory;
    if (!lookup_) {
      return ForEachLine<kAreConstant>(
          column, end, [&](int64_t at) __attribute__((always_inline)) { reads_.Fetch(row + at); });
    }
    const T* later = data_ + lookup_[Least(entry + rows_ahead_, last_entry_)] * width_;
    scattered_.Fetch([&](auto fetch) __attribute__((always_inline)) {
      for (int plane = 0; plane < Reader::kPlanes; ++plane) {
        if (plane > 0) later += plane_;
        ForEachLine<kAreConstant>(column, end, [&](int64_t at) __attribute__((always_inline)) {
          const bool may_be_past = kAreConstant && at > (kFewest - 1) * kLanes<V>;
          if (!may_be_past || at < width_) fetch(later + at);
        });
        fetch(later + (kFewest == 1 ? kLanes<V> : Least(end, width_)) - 1);  // as far as is read
      }
    });
  }

  template <bool kUnrolls, class Body>
  static TPS_INLINE void ForEachLine(int64_t column, int64_t end, Body body) {
#pragma GCC unroll 16
    for (; kUnrolls && column < end; column += kLine) body(column);
    for (; column < end; column += kLine) body(column);
  }

  const T* data_;
  int64_t width_, last_, plane_;
  Indices lookup_;
  int64_t last_entry_, rows_ahead_;
  States out_;
  const Reader& reader_;
  bool trails_, fetches_one_stretch_;
  const Lookahead reads_, writes_ = Lookahead::OfWrites(/*may_be_short=*/true);
  const ScatteredRows scattered_ = {};
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_FOLD_WIDE_H_
