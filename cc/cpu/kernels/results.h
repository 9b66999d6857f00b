// From the states of one group to its result, for folds that finish as they go. A pass of its own
// would leave memory idle, and its burst of streamed stores would then wait for that.

#ifndef TPS_CPU_KERNELS_RESULTS_H_
#define TPS_CPU_KERNELS_RESULTS_H_

#include "cc/cpu/kernels/row_stream.h"
#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

// Of a sum, mean or extreme, in rows of at least a vector.
template <class Monoid, class T>
struct ResultRows {
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;

  // each(body) calls body(state, column, part) for the vectors of a group of so many rows.
  template <class Each>
  TPS_INLINE void Write(int64_t at, int64_t rows, RowStream<T, V>& stream, Each each) const {
    const bool divides = std::is_same_v<Monoid, Total<V>> && are_means;
    const Group<V> group = {divides ? Splat<V>(Greatest<int64_t>(rows, 1)) : V{}, V{}};
    const auto finish = [=](State state) __attribute__((always_inline)) {
      return divides ? Mean<V>::Finish(state, group) : state.at[0];
    };
    if (kJoinsRows<T> && are_streamed) {
      return each([&](State state, int64_t, Part part)
                      __attribute__((always_inline)) { stream.Append(finish(state), part); });
    }
    T* row = data + at;
    each([&](State state, int64_t column, Part) __attribute__((always_inline)) {
      Prefetch(row + column, ahead);
      Store(finish(state), row + column);
    });
  }

  // The same from the spare states.
  __attribute__((noinline)) void WriteSpare(int64_t at, int64_t rows, int64_t width) const {
    const ResultRows own = *this;
    RowStream<T, V> stream(data + at, width);
    own.Write(at, rows, stream, [&](auto body) __attribute__((always_inline)) {
      ForEachPart<V>(width, [&](int64_t column, Part part) __attribute__((always_inline)) {
        body(LoadState<Monoid>(own.spare.data, 0, column), column, part);
      });
    });
    stream.Close();
  }

  T* data;
  States spare;
  bool are_means, are_streamed;
  int64_t ahead = Lookahead::BytesAheadOfWrites();
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_RESULTS_H_
