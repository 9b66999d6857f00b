#ifndef TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_RADIX_SORT_CUH_
#define TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_RADIX_SORT_CUH_

#include <cuda_runtime.h>

#include <algorithm>

#include "cc/cuda/primitives.h"

namespace cub {

template <class T>
struct DoubleBuffer {
  DoubleBuffer(T* first, T* second) : current(first), other(second) {}
  T* Current() const { return current; }
  T* Alternate() const { return other; }

  T *current, *other;
};

struct DeviceRadixSort {
  // Looks only at the given bits. The result lands in the other buffer, as it may in CUB.
  static cudaError_t SortKeys(void* scratch, size_t& bytes, DoubleBuffer<uint64_t>& keys,
                              int64_t count, int begin_bit, int end_bit, cudaStream_t stream) {
    bytes = tps::cuda::MostScratchOfCub(count);  // which leaves a rehearsal no slack
    if (!scratch) return cudaSuccess;
    const auto bits = [=](uint64_t key) {
      return key << (64 - end_bit) >> (64 - end_bit + begin_bit);
    };
    std::swap(keys.current, keys.other);
    return shim::OnDevice(stream, [=] {
      std::copy_n(keys.other, count, keys.current);
      std::stable_sort(keys.current, keys.current + count,
                       [&](uint64_t a, uint64_t b) { return bits(a) < bits(b); });
    });
  }
};

}  // namespace cub

#endif  // TPS_TESTS_CUDA_SHIM_CUB_DEVICE_DEVICE_RADIX_SORT_CUH_
