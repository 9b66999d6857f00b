// From the states of one group to its result, for folds that finish as they go. A pass of its own
// would leave memory idle, and its burst of streamed stores would then wait for that.

#ifndef TPS_CPU_KERNELS_RESULTS_H_
#define TPS_CPU_KERNELS_RESULTS_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// Of a sum, mean or extreme, in rows of at least a vector.
template <class Monoid, class T>
struct ResultRows {
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;

  // each(body) calls body(state, its column, how many of its lanes the one before has too).
  template <class Each>
  TPS_INLINE void Write(int64_t at, int64_t rows, Each each) const {
    if (std::is_same_v<Monoid, Total<V>> && are_means) {
      const Group<V> group = {Splat<V>(Greatest<int64_t>(rows, 1)), V{}};
      each([=](State& total, auto...)
               __attribute__((always_inline)) { total.at[0] = Mean<V>::Finish(total, group); });
    }
    T* row = data + at;
    if (stream) {
      return each([=](State state, int64_t column, int64_t written) __attribute__((always_inline)) {
        StreamParts(state.at[0], row + column, written);
      });
    }
    each([=](State state, int64_t column, int64_t) __attribute__((always_inline)) {
      Prefetch(row + column, Lookahead::BytesAheadOfWrites());
      Store(state.at[0], row + column);
    });
  }

  // The same from the spare states.
  __attribute__((noinline)) void WriteSpare(int64_t at, int64_t rows, int64_t width) const {
    const ResultRows own = *this;
    const auto write = [=](int64_t column, int64_t written) __attribute__((always_inline)) {
      State state = LoadState<Monoid>(own.spare.data, 0, column);
      own.Write(at, rows,
                [&](auto body) __attribute__((always_inline)) { body(state, column, written); });
    };
    const int64_t last = width - kLanes<V>;
    int64_t column = 0;
    for (; column < last; column += kLanes<V>) write(column, 0);
    write(last, column - last);
  }

  T* data;
  States spare;
  bool are_means, stream;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_RESULTS_H_
