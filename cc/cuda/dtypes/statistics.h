// Sums, extremes and moments from one read of the data, for a list of reductions.

#ifndef TPS_CUDA_DTYPES_STATISTICS_H_
#define TPS_CUDA_DTYPES_STATISTICS_H_

#include <cstdint>
#include <type_traits>

#include "cc/core/problem.h"
#include "cc/cuda/dtypes/result_sink.h"

namespace tps::cuda {

// Finishes any of the reductions `Over`, whose monoids are all parts of Statistics.
template <class A, template <class> class... Over>
struct FusedSink {
  struct Output {
    void* data;
    Emptiness emptiness;
  };

  // Whether the sink will write this result.
  bool Take(const Result& result, const Missing& missing) {
    bool taken = false;
    VisitRecipe<A>(result.reduction, false, [&](auto recipe) {
      Output* output = outputs;
      for (const bool matches : {std::is_same_v<decltype(recipe), Recipe<Over, A, A>>...}) {
        if (matches && !output->data) {
          *output = {result.data, Emptiness::Of(result, missing)};
          taken = true;
        }
        ++output;
      }
    });
    return taken;
  }

  bool IsAligned() const {
    for (const Output& output : outputs) {
      if (!DividesIntoPacks(1, 1, output.data)) return false;
    }
    return true;
  }

  template <int kColumns>
  __device__ void operator()(int64_t at, const StatePack<Statistics<A>, kColumns>& totals,
                             int64_t count) const {
    int output = 0;
    (Write<Over>(outputs[output++], at, totals, count), ...);
  }

  template <template <class> class One, int kColumns>
  __device__ void Write(Output output, int64_t at, const StatePack<Statistics<A>, kColumns>& totals,
                        int64_t count) const {
    if (!output.data) return;
    using M = typename One<A>::Forward;
    StatePack<M, kColumns> parts;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      parts.at[column] =
          Statistics<A>::template Part<M, kFirstField<Statistics<A>, M>>(totals[column]);
    }
    ResultSink<OneOf<One<A>>, Floats<A>>{{}, {output.data, dtype}, output.emptiness}(at, parts,
                                                                                     count);
  }

  Output outputs[sizeof...(Over)];
  DType dtype;
};

// Other reductions take a pass of their own.
template <class A>
using StatisticsSink = FusedSink<A, Sum, Mean, SqrtN, Min, Max, Var, Std>;

}  // namespace tps::cuda

#endif  // TPS_CUDA_DTYPES_STATISTICS_H_
