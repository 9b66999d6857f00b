// The folds over rows of x. They are most of the build, so each dtype has a file of its own in
// dtypes/, and this header only declares them.

#ifndef TPS_CUDA_ROW_FOLDS_H_
#define TPS_CUDA_ROW_FOLDS_H_

#include <cstdint>
#include <vector>

#include "cc/core/problem.h"
#include "cc/cuda/fold_plan.h"

namespace tps::cuda {

// Where each slot's row and weight are.
struct Rows {
  const void* x;
  const void* weights;
  Lookup sources;    // into x
  Lookup positions;  // into weights
  int64_t width;
};

inline Rows RowsOf(const Problem& problem, const Layout& layout) {
  return {problem.x, problem.weights, layout.sources, layout.positions, problem.width};
}

template <class T>
struct RowFolds {
  // Writes results that each have a recipe.
  static void Pool(const Problem& problem, const Rows& rows, const FoldPlan& plan,
                   std::vector<Result> results, Device& device);

  // Writes each group's Summary, as the planes of a States<Real<T>>.
  static void Summarize(const Problem& problem, const Rows& rows, const FoldPlan& plan,
                        Reduction reduction, void* summaries, Device& device);
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_ROW_FOLDS_H_
