#include "cc/cuda/dtypes/row_folds_impl.h"

namespace tps::cuda {

template struct RowFolds<int8_t>;
template struct RowFolds<int16_t>;
template struct RowFolds<int32_t>;
template struct RowFolds<int64_t>;
template struct RowFolds<uint32_t>;
template struct RowFolds<uint64_t>;

}  // namespace tps::cuda
