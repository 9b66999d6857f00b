#include "cc/cuda/dtypes/float_folds.h"

namespace tps::cuda {

// It serves the 16-bit floats too.
template struct FloatFolds<float>;

}  // namespace tps::cuda
