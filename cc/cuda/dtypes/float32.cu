#include "cc/cuda/dtypes/row_folds_impl.h"

namespace tps::cuda {

template struct RowFolds<float>;

}  // namespace tps::cuda
