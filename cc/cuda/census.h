// What the indices alone tell of each group.

#ifndef TPS_CUDA_CENSUS_H_
#define TPS_CUDA_CENSUS_H_

#include <cstdint>

#include "cc/cuda/layout.h"

namespace tps::cuda {

struct Census {
  // The position that a reduction of the family kPick takes, of a group that has some.
  __device__ int64_t Pick(Reduction reduction, int64_t group) const {
    return Picked(reduction, firsts[group], lasts[group] + 1);
  }

  int64_t* counts;  // of rows, or kBadCount
  const int64_t *firsts, *lasts;
};

// Like a fold, it reports the groups that have a bad index.
Census TakeCensus(const Layout& layout, Device& device);

}  // namespace tps::cuda

#endif  // TPS_CUDA_CENSUS_H_
