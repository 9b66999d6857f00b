// The kernels behind overlap.h: running folds within blocks of entries, and joins of their states.

#ifndef TPS_CPU_KERNELS_SCANS_H_
#define TPS_CPU_KERNELS_SCANS_H_

#include "cc/cpu/kernels/readers.h"

namespace tps::cpu {
namespace {

// From the last vector of a row to the first, so that what one spills onto the next row is then
// written over.
template <class V>
TPS_INLINE int64_t LastColumn(int64_t width) {
  return (width - 1) / kLanes<V> * kLanes<V>;
}

template <class Monoid, class T>
void Scan(const Source& source, int64_t page, int64_t block_size, States out) {
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  const RowReader<Monoid, T> reader(source);
  const int64_t width = source.width, first = page * kPage, last = block_size - 1;
  const int64_t count = Least(kPage, source.entries - first);
  for (int64_t column = LastColumn<V>(width); column >= 0; column -= kLanes<V>) {
    State runs[2 * kPage];
    State *suffixes = runs, *prefixes = runs + kPage;
    State sum = Monoid::Identity();
    for (int64_t at = 0; at < kPage; ++at) {
      State own = Monoid::Identity();
      if (at < count) {
        const int64_t row = source.lookup.Map(first + at);
        const T* data = static_cast<const T*>(source.data);
        own = reader.template Read<true>(data + row * width + column, reader.Scalars(first + at));
      }
      suffixes[at] = own;
      prefixes[at] = sum = (at & last) == 0 ? own : Monoid::Combine(sum, own);
    }
    for (int64_t at = kPage; at-- > 0;) {
      suffixes[at] = sum = (at & last) == last ? suffixes[at] : Monoid::Combine(sum, suffixes[at]);
    }
    for (int64_t at = 0; at < 2 * kPage; ++at) {
#pragma GCC unroll 4
      for (int field = 0; field < Monoid::kFields; ++field) {
        LaneOf<V>* plane = static_cast<LaneOf<V>*>(out.data) + field * out.plane;
        StoreAtMost(runs[at].at[field], plane + at * width + column,
                    (2 * kPage - at) * width - column);
      }
    }
  }
}

// With no branch to mispredict, the loads of many ranges are in flight at once.
template <class Monoid>
void Join(const Source& source, States out) {
  const Source states = source;
  for (int64_t entry = 0, out_at = 0; entry < states.entries; entry += kParts) {
    for (int64_t column = 0; column < states.width; column += kLanes<VectorOf<Monoid>>) {
      const auto part = [&](int at) __attribute__((always_inline)) {
        const int64_t state = states.lookup[entry + at];
        return LoadState<Monoid>(states.data, states.size, state * states.width + column);
      };
      const auto left = Monoid::Combine(part(0), part(1)),
                 right = Monoid::Combine(part(2), part(3));
      StoreState(Monoid::Combine(left, right), out, out_at + column);
    }
    out_at += states.width;
  }
}

template <class Monoid>
void Unscan(States in, int64_t width, int64_t block_size, States out) {
  const int64_t last = block_size - 1;
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  for (int64_t column = LastColumn<V>(width); column >= 0; column -= kLanes<V>) {
    const auto message = [&](int64_t at) __attribute__((always_inline)) {
      return LoadState<Monoid>(in.data, in.plane, at * width + column);
    };
    State own_and_prefixes[kPage];
    State sum = Monoid::Identity();
    for (int64_t at = kPage; at-- > 0;) {
      sum = (at & last) == last ? message(kPage + at) : Monoid::Combine(sum, message(kPage + at));
      own_and_prefixes[at] = Monoid::Combine(sum, message(2 * kPage + at));
    }
    for (int64_t at = 0; at < kPage; ++at) {
      sum = (at & last) == 0 ? message(at) : Monoid::Combine(sum, message(at));
      StoreState(Monoid::Combine(sum, own_and_prefixes[at]), out, at * width + column);
    }
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_SCANS_H_
