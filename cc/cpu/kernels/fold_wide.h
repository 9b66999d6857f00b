// Folds with vectors across a row and the accumulators in registers.

#ifndef TPS_CPU_KERNELS_FOLD_WIDE_H_
#define TPS_CPU_KERNELS_FOLD_WIDE_H_

#include "cc/cpu/kernels/readers.h"

namespace tps::cpu {
namespace {

template <class Monoid, class Reader>
class WideFold {
 public:
  static void Run(const Source& source, Bounds groups, int64_t longest, States out) {
    const Reader reader(source);
    const WideFold fold(source, reader, out);
    const auto each_group = [&](auto fold_group) __attribute__((always_inline)) {
      for (int64_t group = 0; group < groups.count; ++group) {
        const int64_t start = groups.starts[group], end = groups.ends[group];
        fold_group(start, end - start > longest ? start : end, group * fold.width_);
      }
    };
    if (fold.width_ <= kLanes<V>) {
      each_group([&](int64_t start, int64_t end, int64_t out_at) __attribute__((always_inline)) {
        fold.template Tile<1>(start, end, 0, out_at);
      });
    } else {
      each_group([&](int64_t start, int64_t end, int64_t out_at) __attribute__((always_inline)) {
        fold.template Columns<kWidestTile>(start, end, 0, out_at);
      });
    }
  }

 private:
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  using T = typename Reader::Element;

  // The accumulators leave half of the registers for the arithmetic.
  static constexpr int kWidestTile = Monoid::kFields == 1      ? Least(8, 256 / kVectorBytes)
                                     : Monoid::kReadsPositions ? 1
                                     : kVectorBytes == 64      ? 4
                                                               : 2;
  // So much of loads ahead covers the latency of main memory. Scattered rows take twice as long.
  static constexpr int64_t kBytesAhead = 4096, kMostRowsAhead = 32;

  TPS_INLINE WideFold(const Source& source, const Reader& reader, States out)
      : data_(static_cast<const T*>(source.data)),
        width_(source.width),
        plane_(source.size),
        lookup_(source.lookup),
        last_entry_(source.entries - 1),
        ahead_(
            Least<int64_t>(CeilDivide<int64_t>(kBytesAhead * (lookup_ ? 2 : 1), width_ * sizeof(T)),
                           lookup_ ? kMostRowsAhead : kBytesAhead)),
        out_(out),
        reader_(reader) {}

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
        PrefetchTile<kTile>(entry + ahead_, column);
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
  TPS_INLINE void PrefetchTile(int64_t entry, int64_t column) const {
    const int64_t at = (lookup_ ? lookup_[Least(entry, last_entry_)] : entry) * width_ + column;
#pragma GCC unroll 4
    for (int plane = 0; plane < Reader::kPlanes; ++plane) {
#pragma GCC unroll 8
      for (size_t byte = 0; byte < kTile * kLanes<V> * sizeof(T); byte += kCacheLine) {
        Prefetch(data_, (plane * plane_ + at) * sizeof(T) + byte);
      }
    }
  }

  const T* data_;
  int64_t width_, plane_;
  const int64_t* lookup_;
  int64_t last_entry_, ahead_;
  States out_;
  const Reader& reader_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_FOLD_WIDE_H_
