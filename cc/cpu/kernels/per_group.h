// What happens once per group after its fold: the result forward, the message backward.

#ifndef TPS_CPU_KERNELS_PER_GROUP_H_
#define TPS_CPU_KERNELS_PER_GROUP_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// Calls body(at, count) for the vectors of a [groups, width] array in order, where count holds the
// rows of each lane's group, and at least 1. A vector may reach into the next groups.
template <class V, class Body>
TPS_INLINE void ForEachVector(Bounds groups, int64_t width, Body body) {
  const auto rows_of = [&](int64_t group) {
    return Greatest<int64_t>(groups.ends[group] - groups.starts[group], 1);
  };
  for (int64_t group = 0; group < groups.count; group += width == 1 ? kLanes<V> : 1) {
    V count = Splat<V>(rows_of(group));
    if (width == 1) {
#pragma GCC unroll 16
      for (int lane = 1; lane < kLanes<V>; ++lane) {
        count[lane] = rows_of(Least(group + lane, groups.count - 1));
      }
    }
    for (int64_t column = 0; column < width; column += kLanes<V>) {
      body(group * width + column, count);
    }
  }
}

template <class On, class T>
void Finish(States states, Bounds groups, int64_t width, uint64_t empty_bits, void* out) {
  using Monoid = typename On::Forward;
  using V = VectorOf<Monoid>;
  T empty_row[kLanes<V>];
  for (T& element : empty_row) std::memcpy(&element, &empty_bits, sizeof element);
  const V empty = Load<V>(empty_row);
  const int64_t size = groups.count * width;
  ForEachVector<V>(groups, width, [=](int64_t at, V count) __attribute__((always_inline)) {
    const V result = On::Finish(LoadState<Monoid>(states.data, states.plane, at), {count, empty});
    StoreAtMost(result, static_cast<T*>(out) + at, size - at);
  });
}

template <class On, class T>
void Seed(States summaries, Bounds groups, int64_t width, const void* upstream, States messages) {
  using Monoid = typename On::Summary;
  using V = VectorOf<Monoid>;
  const int64_t size = groups.count * width;
  ForEachVector<V>(groups, width, [=](int64_t at, V count) __attribute__((always_inline)) {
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
