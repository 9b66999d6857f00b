// Memory and launches on the caller's stream.

#ifndef TPS_CUDA_RUNTIME_H_
#define TPS_CUDA_RUNTIME_H_

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <limits>
#include <vector>

#include "cc/core/error.h"
#include "cc/core/inline.h"
#include "cc/core/shapes.h"
#include "cc/cuda/backend.h"
#include "cc/cuda/tuning.h"

namespace tps::cuda {

inline constexpr unsigned kWholeWarp = 0xffffffff;

// Throws DeviceError unless the call succeeded.
void Check(cudaError_t status);

inline cudaStream_t StreamOf(const Device& device) {
  return static_cast<cudaStream_t>(device.stream());
}

template <class T>
T* Allocate(Device& device, int64_t count) {
  return static_cast<T*>(device.Allocate(Greatest<int64_t>(count, 1) * sizeof(T)));
}

inline void Zero(Device& device, void* data, int64_t bytes) {
  if (bytes > 0 && !device.rehearses()) Check(cudaMemsetAsync(data, 0, bytes, StreamOf(device)));
}

template <class T>
T* AllocateZeros(Device& device, int64_t count) {
  T* data = Allocate<T>(device, count);
  Zero(device, data, count * sizeof(T));
  return data;
}

// Where kernels set a flag, which the host reads from `on_host`.
inline int32_t* OnDevice(int32_t* on_host) {
  void* address;
  Check(cudaHostGetDevicePointer(&address, on_host, 0));
  return static_cast<int32_t*>(address);
}

// Waits for the stream.
template <class T>
std::vector<T> Download(Device& device, const T* data, int64_t count) {
  std::vector<T> copy(count);
  CopyToHost(copy.data(), data, count * sizeof(T), device);
  return copy;
}

// A copy on the host, to name a fault in. It lives as long as `storage`.
inline Indices Download(Device& device, Indices indices, int64_t count,
                        std::vector<char>& storage) {
  const int64_t bytes = count * (indices.is_64_bit ? 8 : 4);
  storage = Download(device, static_cast<const char*>(indices.data), bytes);
  return {storage.data(), indices.is_64_bit};
}

// The number that Device::Then has copied.
inline int64_t WordAt(const void* copy) {
  int64_t word;
  std::memcpy(&word, copy, sizeof word);
  return word;
}

// Runs a kernel on at least this many threads.
template <class... Parameters, class... Arguments>
void Launch(Device& device, int64_t threads, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (threads <= 0) return;
  const int64_t blocks = CeilDivide<int64_t>(threads, kBlockThreads);
  if (blocks > std::numeric_limits<int32_t>::max()) {
    Fail<ResourceExhausted>(threads, " threads are more than one launch holds");
  }
  if (device.rehearses()) return;
  cudaLaunchConfig_t config = {};
  config.gridDim.x = static_cast<unsigned>(blocks);
  config.blockDim.x = kBlockThreads;
  config.stream = StreamOf(device);
  Check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

__device__ inline int64_t ThreadIndex() {
  return static_cast<int64_t>(blockIdx.x) * kBlockThreads + threadIdx.x;
}

__device__ inline int64_t ThreadCount() { return static_cast<int64_t>(gridDim.x) * kBlockThreads; }

// Raises a cell that holds 0 or more. An integer maximum does not depend on the order of arrival.
__device__ inline void Raise(int64_t* cell, int64_t value) {
  atomicMax(reinterpret_cast<unsigned long long*>(cell), static_cast<unsigned long long>(value));
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads) ForEachKernel(int64_t count, Body body) {
  if (const int64_t at = ThreadIndex(); at < count) body(at);
}

// Calls body(at) on the device for each `at` in [0, count).
template <class Body>
void ForEach(Device& device, int64_t count, Body body) {
  Launch(device, count, ForEachKernel<Body>, count, body);
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    ForEachIfKernel(const bool* gate, int64_t count, Body body) {
  if (!*gate) return;
  for (int64_t at = ThreadIndex(); at < count; at += ThreadCount()) body(at);
}

// ForEach, at next to no cost where a condition that only the device knows is false.
template <class Body>
void ForEachIf(Device& device, const bool* gate, int64_t count, Body body) {
  Launch(device, Least(count, kResidentThreads), ForEachIfKernel<Body>, gate, count, body);
}

template <class Measure>
__global__ void __launch_bounds__(kBlockThreads)
    RaiseToGreatestKernel(int64_t* cell, int64_t count, Measure measure) {
  int64_t greatest = 0;
  for (int64_t at = ThreadIndex(); at < count; at += ThreadCount()) {
    greatest = Greatest<int64_t>(greatest, measure(at));
  }
  for (int step = kWarpThreads / 2; step > 0; step /= 2) {
    greatest = Greatest<int64_t>(greatest, __shfl_down_sync(kWholeWarp, greatest, step));
  }
  if (threadIdx.x % kWarpThreads == 0 && greatest > 0) Raise(cell, greatest);
}

// Raises a cell to the greatest measure(at) for `at` in [0, count), each of which is called once.
template <class Measure>
void RaiseToGreatest(Device& device, int64_t* cell, int64_t count, Measure measure) {
  Launch(device, Least(count, kResidentThreads), RaiseToGreatestKernel<Measure>, cell, count,
         measure);
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_RUNTIME_H_
