// The ops as XLA custom calls, for TensorFlow or JAX. docs/xla.md lists what a call holds.

#ifndef TPS_XLA_HANDLERS_H_
#define TPS_XLA_HANDLERS_H_

#include "xla/ffi/api/c_api.h"

extern "C" {

// For the platform "Host".
__attribute__((visibility("default"))) XLA_FFI_Error* tps_xla_cpu(XLA_FFI_CallFrame* frame);

// For the platform "CUDA", in builds that have it.
__attribute__((visibility("default"))) XLA_FFI_Error* tps_xla_gpu(XLA_FFI_CallFrame* frame);

// The same for a call that never waits, and whose last result is its scratch. XLA may capture it in
// a CUDA graph.
__attribute__((visibility("default"))) XLA_FFI_Error* tps_xla_gpu_graph(XLA_FFI_CallFrame* frame);
}

#endif  // TPS_XLA_HANDLERS_H_
