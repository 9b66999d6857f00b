// The last step of a forward fold.

#ifndef TPS_CUDA_DTYPES_RESULT_SINK_H_
#define TPS_CUDA_DTYPES_RESULT_SINK_H_

#include <cstdint>

#include "cc/core/reductions.h"
#include "cc/cuda/elements.h"

namespace tps::cuda {

// Finishes a recipe's states and writes the result.
template <class R>
struct ResultSink {
  using A = typename R::Accumulator;
  using On = typename R::template On<A>;
  using Out = typename R::Result;

  bool IsAligned() const { return DividesIntoPacks(1, 1, data); }

  // `count` is negative for a bad index.
  template <int kColumns>
  __device__ void operator()(int64_t at, const StatePack<typename On::Forward, kColumns>& totals,
                             int64_t count) const {
    const Out filler = FromLowBits<Out>(count == 0 ? empty : kSpoiledBits);
    Pack<Out, kColumns> pack;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      pack.at[column] = count > 0 ? Finish(totals.at[column], count) : filler;
    }
    StorePack(static_cast<Out*>(data) + at, pack);
  }

  __device__ Out Finish(typename On::Forward::State total, int64_t count) const {
    const Group<A> group = {static_cast<A>(count),
                            ConvertData<A>(FromLowBits<Out>(empty), is_twin)};
    const Out value = ConvertData<Out>(On::Finish(total, group), is_twin);
    if constexpr (On::Forward::kReadsPositions) {
      return value % rows_per_slice;
    } else {
      return value;
    }
  }

  void* data;
  uint64_t empty;
  int64_t rows_per_slice;
  bool is_twin;
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_DTYPES_RESULT_SINK_H_
