// Device memory on the host's heap. It starts as junk, and AddressSanitizer reports the host for
// touching it, as well as a kernel for leaving it. Work on the default stream is refused.

#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <map>

struct Stream {};

namespace {

std::map<void*, size_t> allocations;

bool IsOnDevice(const void* data) {
  const auto after = allocations.upper_bound(const_cast<void*>(data));
  if (after == allocations.begin()) return false;
  const auto [start, bytes] = *std::prev(after);
  return data < static_cast<char*>(start) + bytes;
}

}  // namespace

cudaError_t shim::OnDevice(cudaStream_t stream, const std::function<void()>& work) {
  if (!stream && !only_counts) return cudaErrorInvalidValue;
  ++steps;
  if (only_counts) return cudaSuccess;
  for (const auto& [data, bytes] : allocations) ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  work();
  for (const auto& [data, bytes] : allocations) ASAN_POISON_MEMORY_REGION(data, bytes);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  if (posix_memalign(data, 16, bytes) != 0) return cudaErrorInvalidValue;
  // A huge float, and an index far out of bounds.
  std::memset(*data, 0x7b, bytes);
  ASAN_POISON_MEMORY_REGION(*data, bytes);
  allocations[*data] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  allocations.erase(data);
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  *data = std::malloc(bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  *on_device = on_host;
  return flags == 0 && !IsOnDevice(on_host) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  if (!IsOnDevice(data) && !shim::only_counts) return cudaErrorInvalidValue;
  return shim::OnDevice(stream, [&] { std::memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (IsOnDevice(to) != (kind != cudaMemcpyDeviceToHost)) return cudaErrorInvalidValue;
  if (IsOnDevice(from) != (kind != cudaMemcpyHostToDevice)) return cudaErrorInvalidValue;
  return shim::OnDevice(stream, [&] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = new Stream;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  ++shim::waits;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int) { return cudaSuccess; }

cudaError_t cudaGetDevice(int* card) {
  *card = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = shim::capabilities.size();
  return shim::driver_version / 1000 < CUDART_VERSION / 1000 ? cudaErrorInsufficientDriver
                                                             : cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = shim::driver_version;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int card) {
  const bool is_major = attribute == cudaDevAttrComputeCapabilityMajor;
  *value = is_major ? shim::capabilities[card] / 10 : shim::capabilities[card] % 10;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t) { return "the shim refused a call"; }
