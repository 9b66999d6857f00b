// The CUDA calls that take a stream or a card, on the emulated cards. They replace those of
// shim/runtime.cc.

#include <cuda_runtime.h>

#include "tests/cuda/tensorflow/cards.h"
#include "tests/cuda/tensorflow/memory.h"

using namespace emulation;

// Its header would take ten seconds to compile.
namespace tensorflow::device_event_mgr {
void WarnIfInCallback(std::function<void()> warn);
}

namespace {

thread_local int current_card = -1;

bool IsCurrent(cudaStream_t stream) { return stream && CardOf(*stream) == current_card; }

}  // namespace

cudaError_t shim::OnDevice(cudaStream_t stream, const std::function<void()>& work) {
  if (!IsCurrent(stream)) return cudaErrorInvalidValue;
  Launch(*stream, work);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int card) {
  current_card = card;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  if (CardOf(data) != current_card) return cudaErrorInvalidValue;
  return shim::OnDevice(stream, [=] { std::memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (!IsCurrent(stream) || CardOf(to) != (kind == cudaMemcpyDeviceToHost ? -1 : current_card) ||
      CardOf(from) != (kind == cudaMemcpyHostToDevice ? -1 : current_card)) {
    return cudaErrorInvalidValue;
  }
  Copy(*stream, to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (!IsCurrent(stream)) return cudaErrorInvalidValue;
  tensorflow::device_event_mgr::WarnIfInCallback(
      [] { Abort("a wait held up the thread that serves all of TensorFlow's events"); });
  WaitFor(EndOf(*stream));
  return cudaSuccess;
}

// The shim's fibres announce themselves to AddressSanitizer, which this build does not have.
extern "C" void __sanitizer_start_switch_fiber(void**, const void*, size_t) {}
extern "C" void __sanitizer_finish_switch_fiber(void*, const void**, size_t*) {}
