#ifndef TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_SCAN_CUH_
#define TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_SCAN_CUH_

#include <cuda_runtime.h>

#include "cc/cuda/primitives.h"

namespace cub {

struct DeviceScan {
  template <class Terms, class T>
  static cudaError_t InclusiveSum(void* scratch, size_t& bytes, Terms terms, T* totals, int count,
                                  cudaStream_t stream) {
    bytes = tps::cuda::MostScratchOfCub(count);  // which leaves a rehearsal no slack
    if (!scratch) return cudaSuccess;
    return shim::OnDevice(stream, [=] {
      for (int at = 0; at < count; ++at) totals[at] = (at > 0 ? totals[at - 1] : 0) + *(terms + at);
    });
  }
};

}  // namespace cub

#endif  // TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_SCAN_CUH_
