#include "cc/cuda/dtypes/float_folds.h"

namespace tps::cuda {

template struct FloatFolds<double>;

}  // namespace tps::cuda
