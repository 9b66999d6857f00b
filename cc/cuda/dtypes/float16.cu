#include "cc/cuda/dtypes/row_folds_impl.h"

namespace tps::cuda {

// It serves bfloat16 too.
template struct RowFolds<Float16>;

}  // namespace tps::cuda
