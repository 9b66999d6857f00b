// The folds over rows of x. They are most of the build, so they have files of their own in
// dtypes/, and this header only declares them.

#ifndef TPS_CUDA_ROW_FOLDS_H_
#define TPS_CUDA_ROW_FOLDS_H_

#include <cstdint>
#include <vector>

#include "cc/core/problem.h"
#include "cc/cuda/fold.h"

namespace tps::cuda {

// Where each slot's row and weight are.
struct Rows {
  const void* x;
  const void* weights;
  Sequence sequence;
  int64_t width;
  bool is_twin = false;  // of the type that it is folded as
};

inline Rows RowsOf(const Problem& problem, const Layout& layout, Device& device) {
  // A slot that is masked or bad loads row 0 and drops it, so even an empty table needs one.
  const bool is_empty = problem.gathers() && problem.rows_of_x() == 0;
  const void* x = is_empty ? Allocate<char>(device, problem.row_bytes()) : problem.x;
  return {x, problem.weights, layout.sequence, problem.width, IsTwin(problem.dtype)};
}

template <class T>
struct RowFolds {
  // Writes results that each have a recipe.
  static void Pool(const Problem& problem, const Rows& rows, const FoldPlan& plan,
                   std::vector<Result> results, Device& device);

  // Writes each group's Summary, as the planes of a States<Real<T>>, and its count.
  static void Summarize(const Problem& problem, const Rows& rows, const FoldPlan& plan,
                        Reduction reduction, void* summaries, int64_t* counts, Device& device);
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_ROW_FOLDS_H_
