// What happens once per group after its fold: the result forward, the message backward.

#ifndef TPS_CPU_KERNELS_PER_GROUP_H_
#define TPS_CPU_KERNELS_PER_GROUP_H_

#include "cc/cpu/kernels/shuffles.h"
#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// Calls body(at, count) for the vectors of a [groups, width] array in order, where count holds the
// rows of each lane's group, and at least 1. A vector may reach into the next groups.
template <class On, class Body>
TPS_INLINE void ForEachVector(Bounds groups, int64_t width, Body body) {
  using V = VectorOf<typename On::Forward>;
  if constexpr (!On::kReadsCount) {
    for (int64_t at = 0; at < groups.count * width; at += kLanes<V>) body(at, V{});
    return;
  }
  // Whole vectors of counts are loaded long after they were stored one by one, which would stall.
  constexpr int64_t kTogether = 256;
  for (int64_t first = 0; first < groups.count; first += kTogether) {
    const int64_t size = Least(kTogether, groups.count - first);
    LaneOf<V> counts[kTogether + kLanes<V>];
    using Longs = Vector<int64_t>;
    for (int64_t at = 0; at < size; at += kLanes<Longs>) {
      const Longs lengths = LoadAtMost<Longs>(groups.ends + first + at, size - at) -
                            LoadAtMost<Longs>(groups.starts + first + at, size - at);
      const Longs rows = lengths > 1 ? lengths : Longs{} + 1;
      kIsFloat<LaneOf<V>> ? Store(ToDoubles(rows), counts + at) : Store(rows, counts + at);
    }
    Store(Splat<V>(1), counts + size);
    if (width == 1) {
      for (int64_t at = 0; at < size; at += kLanes<V>) body(first + at, Load<V>(counts + at));
      continue;
    }
    if (kPermutesFast && 2 * width <= kLanes<V>) {
      for (int64_t at = 0, together = kLanes<V> / width; at < size; at += together) {
        body((first + at) * width, Permute(Load<V>(counts + at), LanePattern<V>::Rows(width)));
      }
      continue;
    }
    for (int64_t at = 0; at < size; ++at) {
      for (int64_t column = 0; column < width; column += kLanes<V>) {
        body((first + at) * width + column, Splat<V>(counts[at]));
      }
    }
  }
}

template <class On, class T>
void Finish(States states, Bounds groups, int64_t width, uint64_t empty_bits, void* out,
            bool streams) {
  using Monoid = typename On::Forward;
  using V = VectorOf<Monoid>;
  T empty_row[kLanes<V>];
  for (T& element : empty_row) std::memcpy(&element, &empty_bits, sizeof element);
  const V empty = Load<V>(empty_row);
  const int64_t size = groups.count * width;
  ForEachVector<On>(groups, width, [=](int64_t at, V count) __attribute__((always_inline)) {
    const V result = On::Finish(LoadState<Monoid>(states.data, states.plane, at), {count, empty});
    T* to = static_cast<T*>(out) + at;
    streams ? Stream(result, to) : StoreAtMost(result, to, size - at);
  });
}

template <class On, class T>
void Seed(States summaries, Bounds groups, int64_t width, const void* upstream, States messages) {
  using Monoid = typename On::Summary;
  using V = VectorOf<Monoid>;
  const int64_t size = groups.count * width;
  ForEachVector<On>(groups, width, [=](int64_t at, V count) __attribute__((always_inline)) {
    if (upstream) Prefetch(upstream, at * sizeof(T) + kBytesAhead);
    const V scale =
        upstream ? LoadAtMost<V>(static_cast<const T*>(upstream) + at, size - at) : Splat<V>(1);
    const auto summary = Monoid::kReadsRows ? LoadState<Monoid>(summaries.data, summaries.plane, at)
                                            : Monoid::Identity();
    StoreState(On::Seed(summary, scale, count), messages, at);
  });
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_PER_GROUP_H_
