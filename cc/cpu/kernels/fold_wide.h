// Folds with vectors across a row. Each row is read once, from front to back.

#ifndef TPS_CPU_KERNELS_FOLD_WIDE_H_
#define TPS_CPU_KERNELS_FOLD_WIDE_H_

#include "cc/cpu/kernels/readers.h"

namespace tps::cpu {
namespace {

// The last vector of a row is moved back to end with it. Some columns are then folded twice, to the
// same value, and none needs a mask.
template <class Monoid, class Reader>
class WideFold {
 public:
  static void Run(const Source& source, Bounds groups, int64_t longest, States out) {
    const Reader reader(source);
    const WideFold fold(source, reader, out);
    if (source.width <= kLanes<V>) {
      fold.template EachGroup<1>(groups, longest);
    } else if (source.width <= kInRegisters * kLanes<V>) {
      fold.template EachGroup<kInRegisters>(groups, longest);
    } else {
      fold.template EachGroup<kInMemory>(groups, longest);
    }
  }

 private:
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  using T = typename Reader::Element;

  // The accumulators leave some registers for the arithmetic. Those of wider rows stay in L1.
  static constexpr int kInRegisters = Monoid::kFields == 1                         ? 8
                                      : kVectorBytes == 64 || Monoid::kFields == 2 ? 4
                                                                                   : 2;
  static constexpr int kInMemory = 0;
  // So much of loads ahead covers the latency of main memory. Scattered rows take longer.
  static constexpr int64_t kBytesAhead = 2048, kScatteredBytesAhead = 8192, kMostRowsAhead = 32;
  static constexpr int kVectorsPerLine = Greatest<int>(kCacheLine / (kLanes<V> * sizeof(T)), 1);

  TPS_INLINE WideFold(const Source& source, const Reader& reader, States out)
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
        reader_(reader) {}

  template <int kVectors>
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
          InRegisters<kVectors>(entry, stop, to);
        }
        if (__builtin_expect(to != own, 0)) AddNextState<Monoid>(out_, own, width_);
        if (__builtin_expect((entry = stop) == end, 1)) break;
      }
    }
  }

  // The branches on the width go the same way for every row, and cost less than a copy of the loop
  // for each width would.
  template <int kVectors>
  TPS_INLINE void InRegisters(int64_t entry, int64_t end, int64_t to) const {
    State sums[kVectors], last = Monoid::Identity();
#pragma GCC unroll 8
    for (State& sum : sums) sum = last;
    for (; entry < end; ++entry) {
      const T* row = data_ + lookup_.Map(entry) * width_;
      const uintptr_t ahead = Ahead(row, entry);
      const Row<V> scalars = reader_.Scalars(entry);
      const State before = last;
      last = Monoid::Combine(before, reader_.template Read<kVectors == 1>(row + last_, scalars));
#pragma GCC unroll 8
      for (int k = 0; k < kVectors - 1; ++k) {
        if (k > 0 && k * kLanes<V> >= last_) break;
        if (k % kVectorsPerLine == 0) PrefetchAt(ahead, k * kLanes<V>);
        sums[k] = Add(sums[k], before, row + k * kLanes<V>, scalars);
      }
      PrefetchEnd(ahead);
    }
#pragma GCC unroll 8
    for (int k = 0; k < kVectors - 1; ++k) {
      if (k > 0 && k * kLanes<V> >= last_) break;
      StoreState(WithUniformFields<Monoid>(sums[k], last), out_, to + k * kLanes<V>);
    }
    StoreState(last, out_, to + last_);
  }

  TPS_INLINE void InMemory(int64_t start, int64_t end, int64_t to) const {
    State last = Monoid::Identity();
    for (int64_t column = 0; start == end && column < last_; column += kLanes<V>) {
      StoreState(last, out_, to + column);
    }
    for (int64_t entry = start; entry < end; ++entry) {
      const T* row = data_ + lookup_.Map(entry) * width_;
      const uintptr_t ahead = Ahead(row, entry);
      const Row<V> scalars = reader_.Scalars(entry);
      for (int64_t column = 0; column < last_; column += kLanes<V>) {
        PrefetchAt(ahead, column);
        const State sum = entry == start ? Monoid::Identity()
                                         : LoadState<Monoid>(out_.data, out_.plane, to + column);
        StoreState(Add(sum, last, row + column, scalars), out_, to + column);
      }
      PrefetchEnd(ahead);
      last = Monoid::Combine(last, reader_.template Read<false>(row + last_, scalars));
    }
    StoreState(last, out_, to + last_);
  }

  // With the uniform fields of one state for all, the compiler works them out once for a row.
  TPS_INLINE State Add(State sum, State uniform, const T* at, Row<V> scalars) const {
    const State next = reader_.template Read<false>(at, scalars);
    return Monoid::Combine(WithUniformFields<Monoid>(sum, uniform), next);
  }

  // The address to fetch while this row is read. It may lie past the array.
  TPS_INLINE uintptr_t Ahead(const T* row, int64_t entry) const {
    if (!lookup_) return reinterpret_cast<uintptr_t>(row) + kBytesAhead;
    const int64_t later = lookup_[Least(entry + rows_ahead_, last_entry_)];
    return reinterpret_cast<uintptr_t>(data_ + later * width_);
  }

  TPS_INLINE void PrefetchAt(uintptr_t row, int64_t column) const {
#pragma GCC unroll 8
    for (int plane = 0; plane < Reader::kPlanes; ++plane) {
      Prefetch(reinterpret_cast<const void*>(row), (plane * plane_ + column) * sizeof(T));
    }
  }

  TPS_INLINE void PrefetchEnd(uintptr_t row) const {
    PrefetchAt(row, last_);
    if (lookup_) PrefetchAt(row, width_ - 1);
  }

  const T* data_;
  int64_t width_, last_, plane_;
  Indices lookup_;
  int64_t last_entry_, rows_ahead_;
  States out_;
  const Reader& reader_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_FOLD_WIDE_H_
