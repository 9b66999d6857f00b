// The definitions behind cc/cuda/row_folds.h.

#ifndef TPS_CUDA_DTYPES_ROW_FOLDS_IMPL_H_
#define TPS_CUDA_DTYPES_ROW_FOLDS_IMPL_H_

#include <algorithm>
#include <type_traits>
#include <vector>

#include "cc/cuda/dtypes/result_sink.h"
#include "cc/cuda/dtypes/statistics.h"
#include "cc/cuda/row_folds.h"
#include "cc/cuda/row_source.h"

namespace tps::cuda {

template <class T>
void RowFolds<T>::Pool(const Problem& problem, const Rows& rows, const FoldPlan& plan,
                       std::vector<Result> results, Device& device) {
  if constexpr (kIsFloat<T>) {
    StatisticsSink<T> sink = {{}, rows.is_twin};
    std::vector<Result> others;
    for (const Result& result : results) {
      if (!sink.Take(result)) others.push_back(result);
    }
    if (!problem.weighted() && results.size() - others.size() > 1) {
      FoldRows<Statistics<Real<T>>, T, Real<T>>(plan, rows, sink, {}, device);
      results = others;
    }
  }
  for (const Result& result : results) {
    VisitRecipe<T>(result.reduction, problem.weighted(), [&](auto recipe) {
      using R = decltype(recipe);
      using A = typename R::Accumulator;
      const ResultSink<R> sink = {result.data, result.empty, problem.rows, rows.is_twin};
      FoldRows<typename R::template On<A>::Forward, typename R::Input, A>(plan, rows, sink, {},
                                                                          device);
    });
  }
}

template <class T>
void RowFolds<T>::Summarize(const Problem& problem, const Rows& rows, const FoldPlan& plan,
                            Reduction reduction, void* summaries, int64_t* counts, Device& device) {
  VisitRecipe<T>(reduction, problem.weighted(), [&](auto recipe) {
    using R = decltype(recipe);
    if constexpr (kHasMessage<R>) {
      using A = typename R::Accumulator;
      using On = typename R::template On<A>;
      using M = typename On::Summary;
      // Where it can, it runs the forward kernel, with the sink unused.
      using Sink =
          std::conditional_t<std::is_same_v<M, typename On::Forward>, ResultSink<R>, NoSink>;
      const States<A> states = {static_cast<A*>(summaries), plan.bounds.count() * plan.width};
      if constexpr (M::kReadsRows) FoldRows<M, T, A>(plan, rows, Sink{}, {states, counts}, device);
    }
  });
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_DTYPES_ROW_FOLDS_IMPL_H_
