// As much of the CUDA runtime as cc/cuda uses, on the CPU, so that g++ compiles the kernels and
// their launchers unchanged. It is stricter than a card where it can be: see runtime.cc.

#ifndef TPS_TESTS_CUDA_SHIM_CUDA_RUNTIME_H_
#define TPS_TESTS_CUDA_SHIM_CUDA_RUNTIME_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>
#include <vector>

#define TPS_CUDA_SHIM
#define __global__
#define __device__
#define __noinline__
#define __forceinline__
#define __launch_bounds__(...)
#define __CUDA_ARCH_LIST__ 750
#define CUDART_VERSION 13010

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInsufficientDriver,
  cudaErrorUnsupportedPtxVersion,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
using cudaStream_t = struct Stream*;

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

template <class T>
void __stwb(T* address, T value) {
  *address = value;
}

struct dim3 {
  unsigned x;
};
inline dim3 threadIdx, blockIdx, gridDim;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace shim {

// What the pretended machine has, and how often it was waited for.
inline int driver_version = CUDART_VERSION;
inline std::vector<int> capabilities = {90};
inline int waits = 0;

// The launches, fills, copies and calls of CUB so far, and the blocks of the largest launch.
inline int steps = 0;
inline unsigned most_blocks = 0;

// If so, steps are counted and not run, so that the operands need no memory.
inline bool only_counts = false;

// Runs `work` as the device would: perhaps later, so it must capture by value. Device memory is
// open only meanwhile.
cudaError_t OnDevice(cudaStream_t stream, const std::function<void()>& work);

// Runs `thread` once for each thread of the grid, in fibres.cc.
void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& thread);

// The bits of the lane `delta` further on, or for kBallot the lowest bit of every lane.
inline constexpr unsigned kBallot = ~0u;
uint64_t Exchange(unsigned mask, uint64_t bits, unsigned delta);

}  // namespace shim

cudaError_t cudaMalloc(void** data, size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaMallocHost(void** data, size_t bytes);
cudaError_t cudaFreeHost(void* data);
cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags);
cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamCreate(cudaStream_t* stream);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaSetDevice(int card);
cudaError_t cudaGetDevice(int* card);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int card);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  static_assert((sizeof(Parameters) + ...) <= 4096, "a launch holds 4 KiB of arguments");
  if (config->gridDim.x == 0 || config->blockDim.x > 1024) return cudaErrorInvalidValue;
  if (config->gridDim.x > shim::most_blocks) shim::most_blocks = config->gridDim.x;
  return shim::OnDevice(config->stream, [launch = *config, kernel, arguments...] {
    shim::RunGrid(launch.gridDim.x, launch.blockDim.x, [&] { kernel(arguments...); });
  });
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = shim::Exchange(mask, bits, delta);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return shim::Exchange(mask, vote, shim::kBallot);
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// Only integers: a float atomic would make results depend on the order of arrival.
inline void atomicAdd(unsigned long long* cell, unsigned long long term) { *cell += term; }
inline void atomicMax(unsigned long long* cell, unsigned long long value) {
  if (value > *cell) *cell = value;
}

#endif  // TPS_TESTS_CUDA_SHIM_CUDA_RUNTIME_H_
