// The definitions of FloatFolds.

#ifndef TPS_CUDA_DTYPES_FLOAT_FOLDS_H_
#define TPS_CUDA_DTYPES_FLOAT_FOLDS_H_

#include <type_traits>
#include <vector>

#include "cc/cuda/dtypes/result_sink.h"
#include "cc/cuda/dtypes/statistics.h"
#include "cc/cuda/row_folds.h"

namespace tps::cuda {

template <class A>
void FloatFolds<A>::Pool(const Rows& rows, const FoldPlan& plan, std::vector<Result> results,
                         Device& device) {
  if constexpr (std::is_same_v<A, float>) {
    StatisticsSink<A> sink = {{}, rows.dtype};
    std::vector<Result> others;
    for (const Result& result : results) {
      if (!sink.Take(result, rows.missing)) others.push_back(result);
    }
    if (!rows.weighted && results.size() - others.size() > 1) {
      FoldRows<Statistics<A>, A>(plan, rows, sink, {}, device);
      results = others;
    }
  }
  for (const Result& result : results) {
    VisitRecipe<A>(result.reduction, rows.weighted, [&](auto recipe) {
      using R = decltype(recipe);
      if constexpr (std::is_same_v<typename R::Accumulator, A>) {
        FoldInto<typename R::template On<A>, A>(result, {}, rows, plan, device);
      }
    });
  }
}

template <class A>
void FloatFolds<A>::Summarize(const Rows& rows, const FoldPlan& plan, Reduction reduction,
                              const Totals<A>& summaries, Device& device) {
  VisitRecipe<A>(reduction, rows.weighted, [&](auto recipe) {
    using R = decltype(recipe);
    if constexpr (kHasMessage<R>) {
      using On = typename R::template On<A>;
      using M = typename On::Summary;
      if constexpr (std::is_same_v<M, typename On::Forward>) {
        FoldInto<On>({}, summaries, rows, plan, device);
      } else if constexpr (M::kReadsRows) {
        FoldRows<M>(plan, rows, NoSink{}, summaries, device);
      }
    }
  });
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_DTYPES_FLOAT_FOLDS_H_
