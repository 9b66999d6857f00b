// The folds over rows of x. They are most of the build, so they have files of their own in
// dtypes/, and this header only declares them.

#ifndef TPS_CUDA_ROW_FOLDS_H_
#define TPS_CUDA_ROW_FOLDS_H_

#include <cstdint>
#include <vector>

#include "cc/core/problem.h"
#include "cc/cuda/fold.h"

namespace tps::cuda {

// When a group counts as empty, and what it then gets.
struct Emptiness {
  static Emptiness Of(const Result& result, const Missing& missing) {
    return {result.empty, missing.Fewest(result.reduction), missing.Ddof(result.reduction)};
  }

  // The bits for a group with fewer rows than `fewest`, or with kBadCount.
  __device__ uint64_t Filler(int64_t count) const { return count < 0 ? kSpoiledBits : empty; }

  uint64_t empty;
  int64_t fewest, ddof;
};

// Where each slot's row and weights are.
struct Rows {
  template <class A>
  __device__ A Weight(int64_t position, int64_t head) const {
    return static_cast<const A*>(weights)[position * heads + head];
  }

  const void* x;
  DType dtype;
  bool weighted;
  const void* weights;
  Sequence sequence;
  int64_t width, heads, head_width;
  Missing missing;
  bool skips_minus_zero = false;  // if so a weight of -0 drops its values, even NaN
};

inline Rows RowsOf(const Problem& problem, const Layout& layout, Device& device) {
  // A slot that is masked or bad loads row 0 and drops it, so even an empty table needs one.
  const bool is_empty = problem.gathers() && problem.rows_of_x() == 0;
  const void* x = is_empty ? Allocate<char>(device, problem.row_bytes()) : problem.x;
  return {x,
          problem.dtype,
          problem.weighted(),
          problem.weights,
          layout.sequence,
          problem.width,
          problem.heads,
          problem.head_width(),
          problem.missing};
}

// For the floats whose Real is A.
template <class A>
struct FloatFolds {
  // Writes results that each have a recipe. Those of double find the places in all floats.
  static void Pool(const Rows& rows, const FoldPlan& plan, std::vector<Result> results,
                   Device& device);

  // Writes each group's Summary and count.
  static void Summarize(const Rows& rows, const FoldPlan& plan, Reduction reduction,
                        const Totals<A>& summaries, Device& device);
};

// For skipna, and the reductions that CanSkip names.
void PoolPresent(const Rows& rows, const FoldPlan& plan, const std::vector<Result>& results,
                 Device& device);

void PoolIntegers(const Rows& rows, const FoldPlan& plan, const Result& result, Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_ROW_FOLDS_H_
