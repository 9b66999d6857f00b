#ifndef TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_SCAN_CUH_
#define TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_SCAN_CUH_

#include <cuda_runtime.h>

#include <numeric>

namespace cub {

struct DeviceScan {
  template <class T>
  static cudaError_t InclusiveSum(void* scratch, size_t& bytes, const T* terms, T* totals,
                                  int count, cudaStream_t stream) {
    bytes = 1;
    if (!scratch) return cudaSuccess;
    return shim::OnDevice(stream, [&] { std::partial_sum(terms, terms + count, totals); });
  }
};

}  // namespace cub

#endif  // TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_SCAN_CUH_
