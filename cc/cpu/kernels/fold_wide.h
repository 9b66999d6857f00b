// Folds with vectors across a row and the accumulators in registers.

#ifndef TPS_CPU_KERNELS_FOLD_WIDE_H_
#define TPS_CPU_KERNELS_FOLD_WIDE_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// Reads rows of data, and lifts them to states.
template <class Monoid, class T>
class RowReader {
 public:
  using V = VectorOf<Monoid>;
  using Element = T;

  TPS_INLINE explicit RowReader(const Source& source)
      : weights_(static_cast<const LaneOf<V>*>(source.weights)),
        padded_(static_cast<const T*>(source.data), source.size) {}

  template <bool kPastRow>
  TPS_INLINE typename Monoid::State Read(const T* at, int64_t entry) const {
    Row<V> row = {Load<V>(kPastRow ? padded_(at) : at), V{}, V{}};
    if constexpr (Monoid::kReadsWeights) row.weight = Splat<V>(weights_[entry]);
    if constexpr (Monoid::kReadsPositions) row.position = Splat<V>(entry);
    return Monoid::Lift(row);
  }

 private:
  const LaneOf<V>* weights_;
  Padded<T, kLanes<V>> padded_;
};

template <class Monoid>
class StateReader {
 public:
  using Element = LaneOf<VectorOf<Monoid>>;

  TPS_INLINE explicit StateReader(const Source& source) : plane_(source.size) {}

  template <bool kPastRow>
  TPS_INLINE typename Monoid::State Read(const Element* at, int64_t /*entry*/) const {
    return LoadState<Monoid>(at, plane_, 0);
  }

 private:
  int64_t plane_;
};

template <class Monoid, class Reader>
class WideFold {
 public:
  static void Run(const Source& source, Bounds groups, int64_t longest, States out) {
    const WideFold fold(source, out);
    for (int64_t group = 0; group < groups.count; ++group) {
      const int64_t start = groups.starts[group], end = groups.ends[group];
      fold.Columns<kWidestTile>(start, end - start > longest ? start : end, 0,
                                group * source.width);
    }
  }

 private:
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  using T = typename Reader::Element;

  // Eight accumulators leave half of AVX2's registers for the arithmetic.
  static constexpr int kWidestTile = Monoid::kFields == 1      ? Least(8, 256 / kVectorBytes)
                                     : Monoid::kReadsPositions ? 1
                                                               : 2;
  // About 2 KB of loads ahead covers the latency of main memory.
  static constexpr int64_t kRowsAhead = 12;

  TPS_INLINE WideFold(const Source& source, States out)
      : data_(static_cast<const T*>(source.data)),
        width_(source.width),
        lookup_(source.lookup),
        last_entry_(source.entries - 1),
        out_(out),
        reader_(source) {}

  // Covers a row with ever narrower tiles. The last may reach past the row.
  template <int kTile>
  TPS_INLINE void Columns(int64_t start, int64_t end, int64_t column, int64_t out_row) const {
    constexpr int64_t kColumns = kTile * kLanes<V>;
    for (; column + (kTile == 1 ? 1 : kColumns) <= width_; column += kColumns) {
      Tile<kTile>(start, end, column, out_row + column);
    }
    if constexpr (kTile > 1) {
      if (column < width_) Columns<kTile / 2>(start, end, column, out_row);
    }
  }

  template <int kTile>
  TPS_INLINE void Tile(int64_t start, int64_t end, int64_t column, int64_t out_at) const {
    State earlier[kTile];
    for (int64_t entry = start;;) {
      State sums[kTile];
#pragma GCC unroll 8
      for (int k = 0; k < kTile; ++k) sums[k] = Monoid::Identity();
      for (const int64_t stop = Least(entry + kChunk, end); entry < stop; ++entry) {
        const T* at = data_ + (lookup_ ? lookup_[entry] : entry) * width_ + column;
        Prefetch<kTile>(entry + kRowsAhead, column);
#pragma GCC unroll 8
        for (int k = 0; k < kTile; ++k) {
          const State next = reader_.template Read<kTile == 1>(at + k * kLanes<V>, entry);
          sums[k] = Monoid::Combine(sums[k], next);
        }
      }
      if (__builtin_expect(end - start > kChunk, 0)) {
        State chunk[kTile];
#pragma GCC unroll 8
        for (int k = 0; k < kTile; ++k) chunk[k] = sums[k];
        AddChunk(chunk, kTile, entry - start <= kChunk, earlier);
        if (entry < end) continue;
        for (int k = 0; k < kTile; ++k) StoreState(earlier[k], out_, out_at + k * kLanes<V>);
        return;
      }
#pragma GCC unroll 8
      for (int k = 0; k < kTile; ++k) StoreState(sums[k], out_, out_at + k * kLanes<V>);
      return;
    }
  }

  static __attribute__((noinline)) void AddChunk(const State* chunk, int tile, bool is_first,
                                                 State* earlier) {
    for (int k = 0; k < tile; ++k) {
      earlier[k] = is_first ? chunk[k] : Monoid::Combine(earlier[k], chunk[k]);
    }
  }

  template <int kTile>
  TPS_INLINE void Prefetch(int64_t entry, int64_t column) const {
    const int64_t row = lookup_ ? lookup_[Least(entry, last_entry_)] : entry;
    // An integer, because the address may lie past the data.
    const uintptr_t at = reinterpret_cast<uintptr_t>(data_) + (row * width_ + column) * sizeof(T);
#pragma GCC unroll 8
    for (size_t byte = 0; byte < kTile * kLanes<V> * sizeof(T); byte += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(at + byte));
    }
  }

  const T* data_;
  int64_t width_;
  const int64_t* lookup_;
  int64_t last_entry_;
  States out_;
  Reader reader_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_FOLD_WIDE_H_
