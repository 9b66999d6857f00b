// The CUDA backend on XLA's stream and scratch allocator. Only a CUDA build has this file.
//
// XLA makes the card's context current before it calls a handler.

#include "cc/cuda/scratch.h"
#include "cc/xla/error.h"
#include "cc/xla/handlers.h"

namespace tps::handlers {
namespace {

// Waiting for a verdict would drain the stream at every op, so nothing raises.
class GpuDevice : public cuda::SilentDevice {
 public:
  GpuDevice(void* stream, ffi::ScratchAllocator& scratch)
      : SilentDevice(stream), scratch_(scratch) {}

  // The scratch is released while its kernels may still be queued. That is safe: whatever gets the
  // memory next is ordered behind them.
  void* Allocate(int64_t bytes) override {
    const std::optional<void*> data = scratch_.Allocate(bytes, /*alignment=*/16);
    if (data && *data) return *data;
    Fail<ResourceExhausted>("the GPU has no room for ", bytes >> 20,
                            " MiB of scratch; is there a stray huge num_groups?");
  }

 private:
  ffi::ScratchAllocator& scratch_;
};

ffi::Error RunOnGpu(void* stream, ffi::ScratchAllocator scratch, ffi::RemainingArgs operands,
                    ffi::RemainingRets results, ffi::Dictionary attributes) {
  return ToError([&] {
    GpuDevice device(stream, scratch);
    CustomCall call(operands, results, attributes, [&](const int64_t* words, int64_t count) {
      std::vector<int64_t> copy(count);
      cuda::CopyToHost(copy.data(), words, count * sizeof(int64_t), device);
      return copy;
    });
    call.RunOn(device);
  });
}

// A graph replays the device's work without the handler, so it may use no memory but its buffers,
// and may not wait.
ffi::Error RunInGraph(void* stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                      ffi::Dictionary attributes) {
  return ToError([&] {
    CustomCall call(operands, results, attributes,
                    [](const int64_t*, int64_t) -> std::vector<int64_t> {
                      Fail("a call in a graph cannot read sizes or a window");
                    });
    const Array scratch = call.TakeScratch();
    cuda::Arena device(stream, scratch.data, scratch.bytes());
    call.RunOn(device);
  });
}

}  // namespace
}  // namespace tps::handlers

XLA_FFI_DEFINE_HANDLER_SYMBOL(tps_xla_gpu, tps::handlers::RunOnGpu,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::PlatformStream<void*>>()
                                  .Ctx<xla::ffi::ScratchAllocator>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attrs());

XLA_FFI_DEFINE_HANDLER_SYMBOL(tps_xla_gpu_graph, tps::handlers::RunInGraph,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::PlatformStream<void*>>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attrs(),
                              {xla::ffi::Traits::kCmdBufferCompatible});
