#include "cc/cuda/dtypes/row_folds_impl.h"

namespace tps::cuda {

template struct RowFolds<Float16>;

}  // namespace tps::cuda
