// Vectors of monoid states in memory.

#ifndef TPS_CPU_KERNELS_STATES_H_
#define TPS_CPU_KERNELS_STATES_H_

#include "cc/core/monoids.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/shuffles.h"
#include "cc/cpu/kernels/vector_math.h"

namespace tps::cpu {
namespace {

template <class Monoid>
using VectorOf = std::decay_t<decltype(Monoid::Identity().at[0])>;

template <class Monoid>
TPS_INLINE typename Monoid::State LoadState(const void* data, int64_t plane, int64_t at) {
  using V = VectorOf<Monoid>;
  typename Monoid::State state;
#pragma GCC unroll 8
  for (int field = 0; field < Monoid::kFields; ++field) {
    state.at[field] = Load<V>(static_cast<const LaneOf<V>*>(data) + field * plane + at);
  }
  return state;
}

// GCC would copy a whole state through memory in halves of vectors, which stalls the next load.
template <class V, int kFields>
TPS_INLINE void Assign(const Fields<V, kFields>& from, Fields<V, kFields>& to) {
#pragma GCC unroll 8
  for (int field = 0; field < kFields; ++field) to.at[field] = from.at[field];
}

// Lanes past the end of a row land on the next rows, so write rows in order.
template <class V, int kFields>
TPS_INLINE void StoreState(Fields<V, kFields> state, States to, int64_t at) {
#pragma GCC unroll 8
  for (int field = 0; field < kFields; ++field) {
    Store(state.at[field], static_cast<LaneOf<V>*>(to.data) + field * to.plane + at);
  }
}

template <class V, int kFields>
TPS_INLINE void StoreStateAtMost(Fields<V, kFields> state, States to, int64_t at, int64_t room) {
  if (__builtin_expect(room >= kLanes<V>, 1)) return StoreState(state, to, at);
#pragma GCC unroll 8
  for (int field = 0; field < kFields; ++field) {
    StoreAtMost(state.at[field], static_cast<LaneOf<V>*>(to.data) + field * to.plane + at, room);
  }
}

template <class V, int kFields>
TPS_INLINE Fields<V, kFields> Pick(Fields<V, kFields> state, IntegersLike<V> lanes) {
#pragma GCC unroll 4
  for (V& field : state.at) field = Permute(field, lanes);
  return state;
}

// `a` in the lanes where a comparison holds, and `b` in the others.
template <class Mask, class V, int kFields>
TPS_INLINE Fields<V, kFields> Choose(Mask holds, Fields<V, kFields> a, Fields<V, kFields> b) {
#pragma GCC unroll 4
  for (int field = 0; field < kFields; ++field) a.at[field] = holds ? a.at[field] : b.at[field];
  return a;
}

// Calls body(column) for the vectors of a row. The last is moved back to end with the row, unless
// that is narrower than a vector.
template <class Monoid, class Body>
TPS_INLINE void ForEachColumn(int64_t width, Body body) {
  const int64_t last = Greatest<int64_t>(width - kLanes<VectorOf<Monoid>>, 0);
  for (int64_t column = 0;; column = Least(column + kLanes<VectorOf<Monoid>>, last)) {
    body(column);
    if (column == last) return;
  }
}

// `state`, with the fields that are the same in every column taken from `other`.
template <class Monoid, class State>
TPS_INLINE State WithUniformFields(State state, State other) {
#pragma GCC unroll 8
  for (int field = 0; field < Monoid::kFields; ++field) {
    if (Monoid::kUniformFields >> field & 1) state.at[field] = other.at[field];
  }
  return state;
}

// Combines the row of states at `at` with the next one, which is then lost.
template <class Monoid>
__attribute__((noinline)) void AddNextState(States states, int64_t at, int64_t width) {
  for (const int64_t end = at + width; at < end; at += kLanes<VectorOf<Monoid>>) {
    const auto own = LoadState<Monoid>(states.data, states.plane, at);
    const auto next = LoadState<Monoid>(states.data, states.plane, at + width);
    StoreState(Monoid::Combine(own, next), states, at);
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_STATES_H_
