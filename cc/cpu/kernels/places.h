// Where in an array the rows of some entries start.

#ifndef TPS_CPU_KERNELS_PLACES_H_
#define TPS_CPU_KERNELS_PLACES_H_

#include "cc/core/span.h"
#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// It looks up many entries at a time, which takes the branches on the kind of lookup, and on the
// end of the entries, out of the loops that read and fetch their rows.
class Places {
 public:
  // So many more entries follow those asked for, to fetch ahead by. Past the last, they repeat it.
  static constexpr int64_t kAhead = kChunk;

  // Nothing is asked for beyond `end`.
  TPS_INLINE Places(Indices lookup, int64_t entries, int64_t width, int64_t end)
      : lookup_(lookup), entries_(entries), width_(width), end_(end) {}

  // In elements, for up to kChunk entries. They last until the next call.
  TPS_INLINE const int64_t* Of(Span entries) {
    if (entries.start < known_.start || entries.end > known_.end)
      LookUp(entries.start, entries.end);
    return places_ + (entries.start - known_.start);
  }

 private:
  static constexpr int64_t kMost = 8 * kChunk;

  // GCC would store a Span's halves and load it whole, which stalls every call of Of.
  __attribute__((noinline)) void LookUp(int64_t first, int64_t needed) {
    known_ = {first, Greatest(Least(first + kMost, end_), needed)};
    const int64_t width = width_;
    const int64_t size = known_.size() + kAhead, count = Least(size, entries_ - first);
    int64_t* out = places_;
    const auto copy = [=](const auto* rows) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int64_t at = 0; at < count; ++at) out[at] = rows[first + at] * width;
      PrefetchAll<false>(rows + first, size * sizeof *rows, kMost * sizeof *rows);
    };
    if (!lookup_) {
      using Longs = Vector<int64_t>;
      Longs next = (Iota<Longs>() + first) * width;
      for (int64_t at = 0; at < count; at += kLanes<Longs>, next += kLanes<Longs> * width)
        Store(next, out + at);
    } else if (lookup_.is_64_bit) {
      copy(static_cast<const int64_t*>(lookup_.data));
    } else {
      copy(static_cast<const int32_t*>(lookup_.data));
    }
    for (int64_t at = count; at < size; ++at) out[at] = count > 0 ? out[count - 1] : 0;
  }

  Indices lookup_;
  int64_t entries_, width_, end_;
  Span known_ = {0, -1};
  int64_t places_[kMost + kAhead + kSlack];
};

// Reads a vector from any place in an array, with zeros past its end.
template <class V, class T>
class Bounded {
 public:
  TPS_INLINE Bounded(const void* elements, int64_t size)
      : data(static_cast<const T*>(elements)), last_(size - kLanes<V>) {}

  TPS_INLINE V At(int64_t place) const {
    if (__builtin_expect(place <= last_, 1)) return Load<V>(data + place);
    return LoadAtMost<V>(data + place, Least<int64_t>(last_ + kLanes<V> - place, kLanes<V> - 1));
  }

  const T* data;

 private:
  int64_t last_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_PLACES_H_
