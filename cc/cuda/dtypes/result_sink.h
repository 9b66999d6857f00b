// The last step of a forward fold.

#ifndef TPS_CUDA_DTYPES_RESULT_SINK_H_
#define TPS_CUDA_DTYPES_RESULT_SINK_H_

#include <cstdint>
#include <type_traits>

#include "cc/core/reductions.h"
#include "cc/cuda/dtypes/row_source.h"
#include "cc/cuda/one_of.h"

namespace tps::cuda {

// Finishes the states of one of Kin, and writes the result.
template <class Kin, class Output>
struct ResultSink {
  bool IsAligned() const { return DividesIntoPacks(1, 1, output.data); }

  // `count` is negative for a bad index.
  template <class M, int kColumns>
  __device__ void operator()(int64_t at, const StatePack<M, kColumns>& totals,
                             int64_t count) const {
    using A = std::decay_t<decltype(totals.at[0].at[0])>;
    Group<A> group = {static_cast<A>(Greatest<int64_t>(count - emptiness.ddof, 1))};
    if constexpr (M::kReadsWeights) {
      output.Visit([&](auto* typed) {
        group.empty =
            Convert<A>(FromLowBits<std::remove_pointer_t<decltype(typed)>>(emptiness.empty));
      });
    }
    Pack<A, kColumns> values;
    kin.Visit([&](auto on) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        values.at[column] = on.Finish(totals[column], group);
      }
    });
    output.Visit([&](auto* typed) {
      using T = std::remove_pointer_t<decltype(typed)>;
      const T filler = FromLowBits<T>(emptiness.Filler(count));
      Pack<T, kColumns> pack = ConvertPack<T>(values);
#pragma unroll
      for (T& value : pack.at) {
        if constexpr (M::kReadsPositions) value %= Greatest<int64_t>(rows_per_slice, 1);
        if (count < emptiness.fewest) value = filler;
      }
      StorePack(typed + at, pack);
    });
  }

  Kin kin;
  Output output;
  Emptiness emptiness;
  int64_t rows_per_slice;
};

// The reductions that share a kernel with On, as they differ only in how they finish.
template <class On, class A>
auto KinOf() {
  const auto holding = [](auto kin) { return kin.template Holding<On>(); };
  using Sums = OneOf<Sum<A>, Mean<A>, SqrtN<A>>;
  using Variances = OneOf<Var<A>, Std<A>>;
  using WeightedSums = OneOf<WeightedSum<A>, WeightedMean<A>>;
  using WeightedVariances = OneOf<WeightedVar<A>, WeightedStd<A>>;
  if constexpr (kIsFloat<A> && Sums::template kHas<On>) {
    return holding(Sums{});
  } else if constexpr (Variances::template kHas<On>) {
    return holding(Variances{});
  } else if constexpr (WeightedSums::template kHas<On>) {
    return holding(WeightedSums{});
  } else if constexpr (WeightedVariances::template kHas<On>) {
    return holding(WeightedVariances{});
  } else {
    return OneOf<On>{};
  }
}

// Folds rows for the reduction On into `result`, or into `totals` if that is set.
template <class On, class A>
void FoldInto(const Result& result, Totals<A> totals, const Rows& rows, const FoldPlan& plan,
              Device& device) {
  using M = typename On::Forward;
  using Output = std::conditional_t<M::kReadsPositions, Elements<A, int64_t>,
                                    std::conditional_t<kIsFloat<A>, Floats<A>, AnyIntegers<A>>>;
  const ResultSink<decltype(KinOf<On, A>()), Output> sink = {KinOf<On, A>(),
                                                             {result.data, rows.dtype},
                                                             Emptiness::Of(result, rows.missing),
                                                             plan.bounds.rows};
  FoldRows<M>(plan, rows, sink, totals, device);
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_DTYPES_RESULT_SINK_H_
