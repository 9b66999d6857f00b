// Sums, extremes and moments from one read of the data, for a list of reductions.

#ifndef TPS_CUDA_DTYPES_STATISTICS_H_
#define TPS_CUDA_DTYPES_STATISTICS_H_

#include <cstdint>

#include "cc/core/problem.h"
#include "cc/cuda/dtypes/result_sink.h"

namespace tps::cuda {

// Two monoids side by side: the fields of the first, then those of the second.
template <class V, class First, class Second>
struct Both : Monoid<V, First::kFields + Second::kFields> {
  using State = Fields<V, First::kFields + Second::kFields>;

  template <class M, int kStart>
  static TPS_INLINE typename M::State Part(State state) {
    typename M::State part;
    for (int field = 0; field < M::kFields; ++field) part.at[field] = state.at[kStart + field];
    return part;
  }
  static TPS_INLINE State Join(typename First::State a, typename Second::State b) {
    State state;
    for (int field = 0; field < First::kFields; ++field) state.at[field] = a.at[field];
    for (int field = 0; field < Second::kFields; ++field) {
      state.at[First::kFields + field] = b.at[field];
    }
    return state;
  }

  static TPS_INLINE State Identity() { return Join(First::Identity(), Second::Identity()); }
  static TPS_INLINE State Lift(Row<V> row) { return Join(First::Lift(row), Second::Lift(row)); }
  static TPS_INLINE State Combine(State a, State b) {
    constexpr int kSecond = First::kFields;
    return Join(First::Combine(Part<First, 0>(a), Part<First, 0>(b)),
                Second::Combine(Part<Second, kSecond>(a), Part<Second, kSecond>(b)));
  }
};

template <class V>
using Statistics =
    Both<V, Both<V, Total<V>, Extreme<V, false>>, Both<V, Extreme<V, true>, Moments<V>>>;

template <class T>
struct StatisticsSink {
  using A = Real<T>;
  // Where each monoid's fields start.
  enum Field { kTotal, kLeast, kGreatest, kMoments };
  enum Output { kSum, kMean, kSqrtN, kMin, kMax, kVar, kStd, kOutputs };

  // Whether the sink will write this result.
  bool Take(const Result& result) {
    using R = Reduction;
    constexpr R kServed[kOutputs] = {R::kSum, R::kMean, R::kSqrtN, R::kMin,
                                     R::kMax, R::kVar,  R::kStd};
    for (int output = 0; output < kOutputs; ++output) {
      if (kServed[output] != result.reduction || outputs[output].data) continue;
      outputs[output] = result;
      return true;
    }
    return false;
  }

  bool IsAligned() const {
    for (const Result& output : outputs) {
      if (!DividesIntoPacks(1, 1, output.data)) return false;
    }
    return true;
  }

  template <int kColumns>
  __device__ void operator()(int64_t at, const StatePack<Statistics<A>, kColumns>& totals,
                             int64_t count) const {
    Write<Sum, kTotal>(outputs[kSum], at, totals, count);
    Write<Mean, kTotal>(outputs[kMean], at, totals, count);
    Write<SqrtN, kTotal>(outputs[kSqrtN], at, totals, count);
    Write<Min, kLeast>(outputs[kMin], at, totals, count);
    Write<Max, kGreatest>(outputs[kMax], at, totals, count);
    Write<Var, kMoments>(outputs[kVar], at, totals, count);
    Write<Std, kMoments>(outputs[kStd], at, totals, count);
  }

  template <template <class> class Over, int kStart, int kColumns>
  static __device__ void Write(Result output, int64_t at,
                               const StatePack<Statistics<A>, kColumns>& totals, int64_t count) {
    if (!output.data) return;
    using M = typename Over<A>::Forward;
    StatePack<M, kColumns> parts;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      parts.at[column] = Statistics<A>::template Part<M, kStart>(totals.at[column]);
    }
    ResultSink<Recipe<Over, T, A>>{output.data, output.empty, 0}(at, parts, count);
  }

  Result outputs[kOutputs];
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_DTYPES_STATISTICS_H_
