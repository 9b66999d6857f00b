// Vectors of monoid states in memory.

#ifndef TPS_CPU_KERNELS_STATES_H_
#define TPS_CPU_KERNELS_STATES_H_

#include "cc/core/monoids.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/vector.h"
#include "cc/cpu/kernels/vector_math.h"

namespace tps::cpu {
namespace {

template <class Monoid>
using VectorOf = std::decay_t<decltype(Monoid::Identity().at[0])>;

template <class Monoid>
TPS_INLINE typename Monoid::State LoadState(const void* data, int64_t plane, int64_t at) {
  using V = VectorOf<Monoid>;
  typename Monoid::State state;
#pragma GCC unroll 4
  for (int field = 0; field < Monoid::kFields; ++field) {
    state.at[field] = Load<V>(static_cast<const LaneOf<V>*>(data) + field * plane + at);
  }
  return state;
}

// Lanes past the end of a row land on the next rows, so write rows in order.
template <class V, int kFields>
TPS_INLINE void StoreState(Fields<V, kFields> state, States to, int64_t at) {
#pragma GCC unroll 4
  for (int field = 0; field < kFields; ++field) {
    Store(state.at[field], static_cast<LaneOf<V>*>(to.data) + field * to.plane + at);
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_STATES_H_
